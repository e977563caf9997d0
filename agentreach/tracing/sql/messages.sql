SELECT
    batch, task_id, thread, position, parent, kind, time, message_id, role, text, tool_calls,
    tool, call_id, images, provider_data, coalesce(copied, false) AS copied, load
FROM steps
