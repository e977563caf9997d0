"""Task graphs: a fixed plan of tool calls, model calls, functions and waits."""
