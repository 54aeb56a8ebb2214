"""Moves the steps of runs between states. One event loop can carry many runs."""
