"""A support desk that shows the main job with no API key."""
