"""Charts, HTML, explorers and reports."""
