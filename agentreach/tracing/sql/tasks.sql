WITH work AS (
    SELECT
        task_id,
        count(*) FILTER (kind = 'decision') AS model_calls,
        count(*) FILTER (kind = 'tool_call') AS tool_calls,
        -- Unknown is not zero: one decision without a figure leaves the task's total unknown.
        CASE WHEN count(input_tokens) = model_calls THEN sum(input_tokens) END AS input_tokens,
        CASE WHEN count(output_tokens) = model_calls THEN sum(output_tokens) END AS output_tokens,
        CASE WHEN count(cached_input_tokens) = model_calls THEN sum(cached_input_tokens) END
            AS cached_input_tokens,
        CASE WHEN count(cost_usd) = model_calls THEN sum(cost_usd) END AS cost_usd
    FROM touched_steps
    WHERE purpose IS DISTINCT FROM 'judge'
    GROUP BY task_id
),
moves AS (
    SELECT
        *,
        epoch(time - lag(time) OVER in_order) AS seconds,
        -- A jump in the numbers is a resume: until then nobody was working on the task.
        number = lag(number) OVER in_order + 1 AND lag(status) OVER in_order = 'running' AS working
    FROM touched_transitions
    WINDOW in_order AS (PARTITION BY task_id ORDER BY number)
),
progress AS (
    SELECT
        task_id,
        1000 * sum(seconds) FILTER (working) AS latency_ms,
        arg_max(
            {
                status: status, state: to_state, reason: reason, time: time,
                output: output, error_code: error_code
            },
            number
        ) AS latest
    FROM moves
    GROUP BY task_id
),
outcome AS (
    SELECT
        task_id,
        CASE WHEN NOT bool_and(passed) THEN false WHEN count(passed) = count(*) THEN true END
            AS passed
    FROM (FROM touched_scores QUALIFY round = max(round) OVER (PARTITION BY task_id))
    GROUP BY task_id
),
held AS (
    SELECT task_id, list_sort(list(load)) AS loads
    FROM (
        SELECT task_id, load FROM touched_task_starts
        UNION SELECT task_id, load FROM touched_steps
        UNION SELECT task_id, load FROM touched_transitions
        UNION SELECT task_id, load FROM touched_scores
        UNION SELECT task_id, load FROM touched_notes
    )
    GROUP BY task_id
)
SELECT
    start.batch,
    start.task_id,
    start.case_id,
    coalesce(latest.status, 'running') AS status,
    outcome.passed,
    start.request,
    latest.output AS output,
    latest.state AS state,
    latest.reason AS reason,
    latest.error_code AS error_code,
    start.mode,
    start.source,
    start.agent,
    start.user_id,
    coalesce(start.tags, []) AS tags,
    start.parent_task_id,
    start.model,
    start.prompt_version,
    start.tools_version,
    start.code_version,
    start.time AS started_at,
    CASE WHEN latest.status IN ('done', 'failed', 'diverged') THEN latest.time END AS ended_at,
    progress.latency_ms,
    coalesce(work.model_calls, 0) AS model_calls,
    coalesce(work.tool_calls, 0) AS tool_calls,
    work.input_tokens::BIGINT AS input_tokens,
    work.cached_input_tokens::BIGINT AS cached_input_tokens,
    work.output_tokens::BIGINT AS output_tokens,
    work.cost_usd,
    start.attributes,
    held.loads[1] AS first_load,
    held.loads[-1] AS last_load,
    held.loads
FROM touched_task_starts AS start
JOIN held USING (task_id)
LEFT JOIN work USING (task_id)
LEFT JOIN progress USING (task_id)
LEFT JOIN outcome USING (task_id)
