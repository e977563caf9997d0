"""Commands to make reports and open notebooks."""
