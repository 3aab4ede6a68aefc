"""Starting Claude Code, and answering its hooks."""
