"""Import traces from other tools, and export them."""
