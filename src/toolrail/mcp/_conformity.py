"""Says whether a value fits a JSON Schema."""

from collections.abc import Callable
from typing import Any

from toolrail._schema.normalizing import checker_for

Check = Callable[[Any], bool]
checker_of = checker_for
