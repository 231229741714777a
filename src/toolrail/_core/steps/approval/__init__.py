"""Calls that wait for a person, and run at most once."""
