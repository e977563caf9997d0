"""What two batches did differently, and why."""
