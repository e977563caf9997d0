import pytest

import agentreach as ar
from agentreach.evaluation import promotion
from benchmarks.scripted import record, task


@pytest.fixture
def ws(ws):
    tasks = (task("b", f"c{n}", passed=passed) for passed in (False, True) for n in range(10))
    return record(ws, *tasks)


def test_a_sample_is_of_cases_and_each_comes_from_its_best_task(ws):
    sampled = ws.promote("b", name="one", sample=3)
    assert len(sampled) == 3 and not sampled.tagged(promotion.NEEDS_EXPECTATION)
    assert list(ws.promote("b", name="two", sample=0.3)) == list(sampled)


def test_more_than_a_case_file_can_hold_is_refused(ws, monkeypatch):
    monkeypatch.setattr(promotion, "MOST_BYTES", 500)
    with pytest.raises(ar.BadInput, match="--sample"):
        ws.promote("b")
    assert not list((ws.path / "cases").iterdir())
    assert len(ws.promote("b", sample=1)) == 1
