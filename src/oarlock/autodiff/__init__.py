"""The transformations that follow values: the tape, forward mode and batching."""
