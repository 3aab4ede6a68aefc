"""Continuous mirroring: file events, the schedule and its dispatcher."""
