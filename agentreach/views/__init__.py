"""Charts, HTML, widgets and the report runner."""
