"""Where the tokens and dollars went, why the bill moved, and what to do about it."""
