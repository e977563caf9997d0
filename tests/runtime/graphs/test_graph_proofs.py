import pytest

from benchmarks import crashes, graphs

# A worker that is killed in mid-line leaves half an event, which its successor writes again.
pytestmark = pytest.mark.filterwarnings("ignore:a line of")


@pytest.mark.parametrize("scenario", ["GRAPH", "COMPACTING"])
def test_killed_workers_repeat_no_effect_and_lose_no_step(tmp_path, scenario):
    found = crashes.crash(tmp_path, kills=18, seed=2, scenario=f"benchmarks.graphs:{scenario}")
    assert crashes.faults_in(found) == {}


def test_a_fan_out_stores_as_much_for_each_of_many_items_as_of_few():
    few, many = (graphs.fan_out(items, "read")["inbox_bytes_per_item"] for items in (100, 1000))
    assert many == pytest.approx(few, rel=0.05)
