SELECT
    batch, task_id, thread, position, parent, time, purpose, model, text, tool_calls, stop_reason,
    context_hash, instructions_hash, tools_hash, history_hash, action_hash,
    context_messages, context_chars,
    input_tokens, cached_input_tokens, cache_write_tokens, output_tokens, reasoning_tokens,
    cache_write_1h_tokens, service_tier,
    cost_usd, price_version, input_price, cached_input_price, cache_write_price, output_price,
    coalesce(reused, false) AS reused, latency_ms, attempts, span_name, load
FROM steps
WHERE kind = 'decision'
