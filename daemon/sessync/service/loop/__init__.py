"""Continuous mirroring: file events, the schedule and its workers."""
