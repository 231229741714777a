"""The limits on a call's arguments, and on the search for what is wrong with them."""

MAX_SIZE = 32 * 1024 * 1024
"""Characters of JSON text."""
MAX_DEPTH = 200
"""Levels of nested arrays and objects. It is the limit of pydantic-core's parser."""
MAX_DIGITS = 4300
"""Digits in an integer. It is the limit of both Python's parser and pydantic-core's."""

LARGE_SIZE = 100_000
"""For arguments with more values and characters than this, an error lists only the first problems."""
MOST_PROBLEMS = 5000
"""The search for problems stops after this many."""
