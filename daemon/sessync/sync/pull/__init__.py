"""From commits to local files."""
