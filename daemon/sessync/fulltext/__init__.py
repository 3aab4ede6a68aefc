"""Search in all that the stored sessions hold, through an index on this host."""
