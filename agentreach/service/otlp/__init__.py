"""Receive OTLP over HTTP: spans wait in a spool, and other processes turn them into tasks."""
