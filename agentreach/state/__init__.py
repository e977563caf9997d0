"""What resuming needs, real values included."""
