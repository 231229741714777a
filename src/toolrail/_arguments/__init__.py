"""Validates, repairs or refuses the arguments of a call."""
