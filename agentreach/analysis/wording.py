"""Figures as people read them. What is unknown says so, and never shows as zero."""

from collections.abc import Iterable, Sequence

lazy from rich.cells import cell_len

UNKNOWN = "unknown"
SYNTHETIC = "A synthetic stand-in answered, not a real model: the figures show the method only."


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def percent(share: float | None, *, signed: bool = False) -> str:
    if share is None:
        return UNKNOWN
    return f"{100 * share:{'+' if signed else ''}z,.1f}".removesuffix(".0") + "%"


def points(difference: float) -> str:
    """A difference between two shares, in percentage points."""
    return f"{100 * difference:+z.1f}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    size = abs(amount)
    places = 2 if size >= 1 or size == 0 else 4 if size >= 0.001 else 6
    return f"{'-' if amount < 0 else ''}${size:,.{places}f}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return UNKNOWN
    if milliseconds < 1000:
        return f"{number(milliseconds)} ms"
    return f"{number(milliseconds / 1000)} s"


def p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}" if p < 0.1 else f"p = {p:.2f}"


def shortened(text: str, most: int = 200) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def named(name: str) -> str:
    """A name from a trace, inside a sentence. Views show what is between backticks as code."""
    one_line = " ".join(name.replace("`", "'").split())
    return f"`{shortened(one_line, 160)}`"


def listed(names: Sequence[str], most: int = 4) -> str:
    parts = [named(name) for name in names[:most]]
    if len(names) > most:
        parts.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def aligned(rows: Iterable[Sequence[str]], text_columns: int | None = None) -> str:
    """A small table for the terminal. Columns after the first `text_columns` are set right."""
    lines = [[" ".join(text.split()) for text in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(index: int, text: str) -> str:
        gap = " " * (widths[index] - cell_len(text))
        return text + gap if text_columns is None or index < text_columns else gap + text

    return "\n".join(
        f"  {'  '.join(map(padded, range(len(line)), line, strict=True))}".rstrip()
        for line in lines
    )
