"""Runs, steps, attempts and events in SQLite, and their files beside it."""
