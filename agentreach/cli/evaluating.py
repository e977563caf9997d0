"""Commands to make cases and replay them."""
