"""Keep a workspace: back it up, restore it, prune it and check it."""
