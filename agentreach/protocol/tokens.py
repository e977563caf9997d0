"""Estimate a text's tokens without a tokenizer."""

from string import digits, punctuation

_KINDS = bytes(
    ord("0" if chr(byte) in digits else "." if chr(byte) in f"{punctuation}\n" else "a")
    for byte in range(256)
)


def estimate_tokens(text: str) -> int:
    """Roughly how many tokens a model reads for `text`: prose, JSON, code or Chinese.

    The weights, in hundredths of a token, were fitted to o200k counts. Digits and punctuation
    cost more than letters do, but neighbouring marks mostly merge into one token.
    """
    kinds = text.encode(errors="replace").translate(_KINDS)
    hundredths = (
        18 * len(text)
        + 26 * (len(kinds) - len(text))
        + 36 * kinds.count(b"0")
        + 116 * kinds.count(b".")
        - 260 * kinds.count(b"..")
    )
    return (hundredths + 99) // 100
