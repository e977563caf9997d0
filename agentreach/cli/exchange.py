"""Commands to import and export traces."""
