"""Span formats. Each becomes `Span`s, and one path leads from a trace's spans to a task."""
