"""Personal data and secrets become keyed, stable pseudonyms."""
