"""Commands to explain cost."""
