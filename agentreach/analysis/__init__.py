"""Questions about traces: summaries, diffs, verdicts, failures and cost."""
