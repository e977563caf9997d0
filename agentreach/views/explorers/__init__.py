"""The interactive explorers."""
