"""Each provider's message format, translated once."""
