"""Workflows: agents in the states of a machine, with checked hand-offs between them."""
