"""A project's memory folder: mirrored, merged and restored."""
