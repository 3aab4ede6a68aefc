"""Copy a whole store into another, under the same key or a new one. ``run.py`` has the order."""
