"""Estimate a text's tokens without a tokenizer."""


def estimate_tokens(text: str) -> int:
    """Roughly how many tokens a model reads for `text`, in any language."""
    extra_bytes = len(text.encode(errors="replace")) - len(text)
    return (25 * len(text) + 25 * extra_bytes + 99) // 100
