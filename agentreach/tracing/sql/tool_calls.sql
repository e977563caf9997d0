SELECT
    batch, task_id, thread, position, time, tool, call_id, args,
    coalesce(whole, text) AS result, text AS shown, whole IS NOT NULL AS shortened, status,
    error_code, error, effect, answered_by, coalesce(complete, true) AS complete,
    coalesce(empty, false) AS empty, idempotency_key, latency_ms, attempts, load
FROM steps
WHERE kind = 'tool_call'
