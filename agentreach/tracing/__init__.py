"""Record events in the inbox, load them into DuckDB, and read tasks back."""
