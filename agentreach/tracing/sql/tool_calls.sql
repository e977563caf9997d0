SELECT
    batch, task_id, thread, position, time, tool, call_id, args, text AS result, status,
    error_code, error, effect, answered_by, coalesce(complete, true) AS complete,
    coalesce(empty, false) AS empty, idempotency_key, latency_ms, attempts, load
FROM steps
WHERE kind = 'tool_call'
