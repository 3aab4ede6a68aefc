"""This host's side: its settings, files and state database."""
