"""Split each decision's tokens and dollars among what it read and wrote, as tasks are loaded."""
