"""Manages Django's database connections, of which each thread has its own.

Django is never imported: each function does nothing unless the application has loaded it.
"""

import logging
import sys
from typing import Any

from toolrail._runtime.jobs import Job

logger = logging.getLogger("toolrail")


def is_loaded() -> bool:
    # Another thread may still be importing the module, so look for the last name that it defines.
    return hasattr(sys.modules.get("django.db"), "close_old_connections")


def _connections() -> list[Any]:
    if not (is_loaded() and sys.modules["django.conf"].settings.configured):
        return []
    return sys.modules["django.db"].connections.all(initialized_only=True)  # type: ignore[no-any-return]


def open_transactions() -> list[Any]:
    """This thread's connections that are in a transaction."""
    return [each for each in _connections() if each.connection is not None and not each.autocommit]


def close_connections(only_old: bool = True) -> None:
    """Do on this thread what Django does before and after a request."""
    for connection in _connections():
        try:
            connection.queries_log.clear()
            connection.close_if_unusable_or_obsolete() if only_old else connection.close()
        except Exception:
            logger.exception("A database connection of Django's could not be closed")


def run_as_request(job: Job) -> None:
    if "django.db" not in sys.modules:
        return job.run()
    close_connections()
    job.run()
    close_connections()
