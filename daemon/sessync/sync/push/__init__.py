"""From local files to commits."""
