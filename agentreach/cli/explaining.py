"""Commands to summarise, compare and judge batches."""
