"""Strategies that spoil a sound input in a few places, which reaches further than noise does."""

from copy import deepcopy

from hypothesis import strategies as st

_TEXTS = ["", " ", "a", "订单", "\0", "#", "#/", "(", "1,200", "1e5", "NaN", "true", "string"]
_SCALARS = st.sampled_from(
    [None, True, False, 0, -1, 2, 1.5, 1e308, 2**63, 10**400, "a{99999999999999999999}", *_TEXTS]
)
ODD = st.one_of(
    _SCALARS,
    st.lists(_SCALARS, max_size=2),
    st.dictionaries(st.sampled_from(["a", "$ref", "$id", "type", "$regex"]), _SCALARS, max_size=2),
)
"""A JSON value of any kind."""


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


@st.composite
def damaged(draw, value):
    """`value` with one or two of its parts replaced by odd ones, or removed."""
    root = [deepcopy(value)]
    for _ in range(draw(st.integers(1, 2))):
        holder, key = draw(st.sampled_from(list(_places(root))[::-1]))
        holder[key] = deepcopy(draw(ODD))
        if holder is not root and draw(st.integers(0, 4)) == 4:
            del holder[key]
    return root[0]


@st.composite
def spliced(draw, text, marks):
    """`text` with a few of `marks` typed into it or over it."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(text) + 1)))
        text = text[:start] + draw(st.sampled_from(marks)) + text[start + draw(st.integers(0, 3)) :]
    return text
