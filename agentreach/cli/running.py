"""Commands to run and operate tasks."""
