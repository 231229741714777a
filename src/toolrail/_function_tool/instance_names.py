"""Finds the name of the variable that holds an object."""

import inspect


def find_instance_name_from_self(instance: object) -> str | None:
    """The name of a variable that holds `instance`, in the nearest calling frame that has one, or None.

    `self` and `cls` do not count, so a method can ask what its own object is called.
    """
    frame = inspect.currentframe()
    while frame is not None and (frame := frame.f_back) is not None:
        for name, value in list(frame.f_locals.items()):
            if value is instance and name.isidentifier() and name not in ("self", "cls"):
                return name
    return None
