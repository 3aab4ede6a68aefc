"""The daemon as a process: signals, HTTP, metrics and systemd notification."""
