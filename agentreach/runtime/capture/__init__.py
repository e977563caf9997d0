"""Trace a program that calls the providers' SDKs itself, without changing what it does."""
