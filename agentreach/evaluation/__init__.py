"""Cases, scorers and replay."""
