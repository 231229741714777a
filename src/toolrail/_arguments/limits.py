"""The limits on a call's arguments, and on the search for what is wrong with them."""

MAX_SIZE = 32 * 1024 * 1024
"""Characters of JSON text."""
MAX_DEPTH = 200
"""Arrays and objects around a value. It is the limit of pydantic-core's parser."""
MAX_DIGITS = 4300
"""Of an integer. It is the limit of both Python's parser and pydantic-core's."""

LARGE_SIZE = 100_000
"""Past this many values and characters, a refusal need not list everything that is wrong."""
MOST_PROBLEMS = 5000
"""Past this many, nobody looks for more."""
