"""Single tasks: finding them, reading them, and saying why they failed."""
