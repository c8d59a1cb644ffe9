"""A fit in words: `explain` and `steps`."""
