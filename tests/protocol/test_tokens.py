import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentreach.protocol.tokens import estimate_tokens

O200K_COUNTS = [
    ("Your parcel left our warehouse this morning and should arrive before Friday.", 13),
    ("您的包裹今天早上已经离开仓库，预计周五之前送到，请保持电话畅通。", 25),
    ('{"order_id":"A-20931","total":149.9,"items":[{"sku":88120417,"count":2}]}', 29),
    ('{"flight": "LH441", "date": "2026-03-14", "seats": {"economy": 12, "business": 3}}', 35),
]


@pytest.mark.parametrize(("text", "tokens"), O200K_COUNTS)
def test_estimates_are_near_a_tokenizers_count(text, tokens):
    assert estimate_tokens(text) == pytest.approx(tokens, rel=0.2)


@given(st.text(st.characters() | st.sampled_from('.,{}"\n0')))
def test_only_the_empty_text_is_free(text):
    assert (estimate_tokens(text) > 0) == bool(text)
    assert 0 <= estimate_tokens(text) <= 2 * len(text)
