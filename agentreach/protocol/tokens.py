"""Estimate a text's tokens without a tokenizer."""

from string import digits, punctuation

CHARACTERS_A_TOKEN = 3
"""For when only a length is known. It errs towards more tokens, since spending caps use it."""

_KIND_OF = {" ": " "} | dict.fromkeys(digits, "0") | dict.fromkeys(f"{punctuation}\n", ".")
_KINDS = bytes(ord(_KIND_OF.get(chr(byte), "a")) for byte in range(256))


def estimate_tokens(text: str) -> int:
    """Roughly how many tokens a model reads for `text`: prose, JSON, code or Chinese.

    The weights, in hundredths of a token, were fitted to o200k counts. Digits and punctuation
    cost more than letters do, but neighbouring marks mostly merge into one token.
    """
    kinds = text.encode(errors="replace").translate(_KINDS)
    hundredths = (
        18 * len(text)
        + 26 * (len(kinds) - len(text))
        + 30 * kinds.count(b"0")
        + 173 * kinds.count(b" 0")
        + 109 * kinds.count(b".")
        - 237 * kinds.count(b"..")
    )
    return (hundredths + 99) // 100
