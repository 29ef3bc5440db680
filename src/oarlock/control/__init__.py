"""Loops, branches and checkpoints: functions that are traced once, and held by one node."""
