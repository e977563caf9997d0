"""The words that every other package shares: messages, events, errors and hashes."""
