"""Keep what a model is sent within a budget, and cut nothing in silence."""
