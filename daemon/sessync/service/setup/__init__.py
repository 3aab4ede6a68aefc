"""Installing the daemon with a service manager."""
