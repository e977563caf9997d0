"""The metrics that are counted from the traces, and the query that counts them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from agentreach.analysis.red_lines import CROSSINGS
from agentreach.analysis.scope import AMONG_IDS
from agentreach.analysis.settings import RedLineSettings

SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 900, 3600, 86400)
OUTCOMES = ("done", "failed", "cancelled")
RED_LINES = ("duplicate", "denied", "tool", "scorer")
TOPICS = (
    *("retry", "approval_requested", "approved", "rejected", "approval_expired"),
    *("outcome_unknown", "reconciled", "push_failed"),
)


@dataclass(frozen=True)
class Family:
    help: str
    labels: tuple[str, ...]
    """Those that follow `agent`."""
    rows: str
    """Selects `task_id`, `load`, the labels, and the `amount` to add or to observe."""
    is_histogram: bool = False
    from_zero: tuple[str, ...] = ()
    """Values of its one label to show before they happen, since `rate` misses a first sample."""


FAMILIES = {
    "agent_tasks_started_total": Family(
        "Tasks begun.", (), "SELECT task_id, load, 1 AS amount FROM starts"
    ),
    "agent_tasks_finished_total": Family(
        "Tasks that ended. Each turn of a conversation ends once.",
        ("status",),
        "SELECT task_id, load, outcome AS status, 1 AS amount FROM ends",
        from_zero=OUTCOMES,
    ),
    "agent_task_failures_total": Family(
        "Failed tasks, by cause.",
        ("error_code",),
        "SELECT *, 1 AS amount FROM ends WHERE outcome = 'failed'",
    ),
    "agent_task_duration_seconds": Family(
        "Working time of a turn, without waiting for people.",
        (),
        "SELECT *, worked AS amount FROM ends",
        is_histogram=True,
    ),
    "agent_state_transitions_total": Family(
        "Moves between states.", ("from_state", "to_state"), "SELECT *, 1 AS amount FROM moves"
    ),
    "agent_state_duration_seconds": Family(
        "Time in a state, observed on leaving it.",
        ("state",),
        """SELECT task_id, load, state, seconds AS amount FROM moves
        WHERE was IN ('running', 'waiting')""",
        is_histogram=True,
    ),
    "agent_tool_calls_total": Family(
        "Tool calls.", ("tool", "status"), "SELECT *, 1 AS amount FROM calls"
    ),
    "agent_tool_duration_seconds": Family(
        "Time of the calls that reached their tool, with retries.",
        ("tool",),
        "SELECT *, latency_ms / 1000 AS amount FROM calls WHERE reached",
        is_histogram=True,
    ),
    "agent_model_calls_total": Family(
        "Model calls.", ("model",), "SELECT *, 1 AS amount FROM asked"
    ),
    "agent_tokens_total": Family(
        "Tokens as reported. `input` leaves out `cached_input`.",
        ("model", "kind"),
        """SELECT task_id, load, model, unnest(['input', 'cached_input', 'output']) AS kind,
            unnest([
                input_tokens - coalesce(cached_input_tokens, 0), cached_input_tokens, output_tokens
            ]) AS amount
        FROM asked""",
    ),
    "agent_cost_usd_total": Family(
        "Cost of the model calls that have a price.",
        ("model",),
        "SELECT *, cost_usd AS amount FROM asked",
    ),
    "agent_unpriced_model_calls_total": Family(
        "Model calls whose cost is unknown.",
        ("model",),
        "SELECT *, (cost_usd IS NULL)::INT AS amount FROM asked",
    ),
    "agent_uncounted_model_calls_total": Family(
        "Model calls whose tokens are unknown.",
        ("model",),
        "SELECT *, (input_tokens + output_tokens IS NULL)::INT AS amount FROM asked",
    ),
    "agent_events_total": Family(
        "Retries, approvals and writes with an unknown outcome.",
        ("topic",),
        f"SELECT *, 1 AS amount FROM noted WHERE topic IN {TOPICS}",
        from_zero=TOPICS,
    ),
    "agent_red_lines_total": Family(
        "Red lines crossed, once for each task and tool or check.",
        ("kind",),
        "SELECT *, 1 AS amount FROM crossings",
        from_zero=RED_LINES,
    ),
}

_OWN = "WHERE load >= $first AND load <= $until AND task_id IN (SELECT task_id FROM touched)"


def _crossings(up_to: str) -> str:
    """The gate's own red lines, as they stood after a load."""
    own = f"{_OWN} AND load <= {up_to}"
    return f"""(
        WITH tool_calls AS (FROM tool_calls {own}), scores AS (FROM scores {own}),
            decisions AS (FROM decisions {own})
        FROM ({CROSSINGS})
    )"""


_SOURCES = f"""
    starts AS (FROM task_starts {_OWN}),
    -- Events that were loaded before their task's start are counted when it comes.
    begun AS (
        SELECT task_id, agent, if(load > $since, 0, $since) AS counted_to
        FROM touched JOIN (SELECT task_id, load FROM starts) USING (task_id)
    ),
    noted AS (FROM notes {_OWN}),
    asked AS (
        SELECT * EXCLUDE (text) FROM decisions {_OWN} AND NOT reused AND purpose != 'judge'
    ),
    calls AS (
        SELECT
            task_id, load, status, latency_ms, coalesce(answered_by, 'tool') = 'tool' AS reached,
            -- The name of a tool that does not exist is a model's invention.
            if(error_code = 'ERR_TOOL_UNKNOWN' OR answered_by = 'gateway' AND effect IS NULL,
                NULL, tool) AS tool
        FROM tool_calls {_OWN}
    ),
    moves AS MATERIALIZED (
        SELECT
            task_id, load, number, from_state, to_state, status, error_code,
            lag(to_state) OVER in_order AS state,
            lag(status) OVER in_order AS was,
            greatest(0, epoch(time - lag(time) OVER in_order)) AS seconds,
            number = lag(number) OVER in_order + 1 AND was = 'running' AS working,
            count(*) FILTER (status NOT IN ('running', 'waiting')) OVER (
                in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS turn
        FROM transitions {_OWN}
        WINDOW in_order AS (PARTITION BY task_id ORDER BY number)
    ),
    ends AS MATERIALIZED (
        SELECT
            task_id, load, error_code,
            CASE WHEN status = 'done' THEN 'done' WHEN error_code = 'ERR_CANCELLED'
                THEN 'cancelled' ELSE 'failed' END AS outcome,
            sum(seconds) FILTER (working) OVER (PARTITION BY task_id, turn) AS worked
        FROM moves QUALIFY status NOT IN ('running', 'waiting') AND status IS DISTINCT FROM was
    ),
    crossings AS (
        SELECT *, $until AS load FROM ({_crossings("$until")} EXCEPT {_crossings("$since")})
    )"""

# A received trace's agent is the name of a span, which its sender may have made of anything.
_TOUCHED = """
    SELECT task_id, first_load, last_load,
        CASE WHEN source = 'agentreach' THEN agent ELSE '(imported)' END AS agent
    FROM tasks WHERE batch = $batch AND last_load > $since AND {among}"""


def _counting(name: str, family: Family, by: str) -> str:
    labels = ", ".join([by, *family.labels])
    bucket = f"len(list_filter({list(SECONDS)}::DOUBLE[], lambda bound: bound < amount))"
    return f"""
        SELECT '{name}', [{labels}]::VARCHAR[], {bucket if family.is_histogram else "NULL"},
            count(*), sum(amount)::DOUBLE
        FROM ({family.rows}) JOIN begun USING (task_id)
        WHERE load > counted_to AND amount >= 0 GROUP BY ALL"""


def count(
    db: Connection,
    batch: str,
    loads: tuple[int, int],
    red_lines: RedLineSettings,
    ids: str | None = None,
    by: str = "agent",
) -> Iterator[tuple[str, list[Any], int | None, int, float]]:
    """What the loads after the first of `loads`, up to the second, add to each family.

    Yields its name, the labels' values, a histogram's bucket, how many rows, and their sum.
    `ids` is a JSON list of the only tasks to count.
    """
    touched = _TOUCHED.format(among="true" if ids is None else AMONG_IDS)
    given = {"batch": batch, "since": loads[0]} | ({} if ids is None else {"ids": ids})
    extent = f"SELECT min(first_load), max(last_load) FROM ({touched})"
    ((first, last),) = db.execute(extent, given).fetchall()
    if first is not None:
        counts = " UNION ALL ".join(_counting(*item, by) for item in FAMILIES.items())
        sql = f"WITH touched AS MATERIALIZED ({touched}), {_SOURCES} {counts} ORDER BY 4 DESC, 2"
        more = {"first": first, "until": min(last, loads[1])} | dict(red_lines)
        yield from db.execute(sql, given | more).fetchall()
