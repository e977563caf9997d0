"""The journaled engine and what runs on it."""
