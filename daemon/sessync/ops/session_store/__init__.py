"""The Agent SDK's ``SessionStore`` as blocking calls, for the Python adapter and the daemon."""
