"""Installing the daemon with a service manager, and the function in a shell."""
