"""Recognises the errors after which a request, such as a commit, may have taken effect.

Only exception classes and error codes count. A message's text differs between versions and languages.
"""

from traceback import walk_tb
from typing import Any

from toolrail._data.libraries import library_name

_BROKEN_CONNECTION = (TimeoutError, ConnectionResetError, ConnectionAbortedError)
# HTTP clients raise these if the server closes the connection before its reply is complete.
_CUT_REPLIES = (
    ("aiohttp", "ClientPayloadError"),
    ("aiohttp", "ServerDisconnectedError"),
    ("http", "IncompleteRead"),
    ("httpx", "RemoteProtocolError"),
    ("httpx2", "RemoteProtocolError"),
)
# A connection that failed in use (class 08), "statement completion unknown", and a server that shut down.
_SQLSTATES = ("08000", "08003", "08006", "08007", "08P01", "40003", "57P01", "57P02")
_MYSQL_DRIVERS = ("pymysql", "MySQLdb", "mysql")
_MYSQL_CODES = (2006, 2013, 2055)  # CR_SERVER_GONE_ERROR, CR_SERVER_LOST, CR_SERVER_LOST_EXTENDED
_VERDICT = "_toolrail_lost_answer"


def is_lost_answer(error: BaseException) -> bool:
    """Whether a timeout or a broken connection is behind an error. Client libraries and ORMs wrap both."""
    if (known := vars(error).get(_VERDICT)) is not None:
        return bool(known)
    pending, seen = [error], set()
    while pending:
        cause = pending.pop()
        is_cut = any(library_name(base) in _CUT_REPLIES for base in type(cause).__mro__)
        if is_cut or isinstance(cause, _BROKEN_CONNECTION) or _is_database_lost(cause):
            return True
        if id(cause) not in seen:
            seen.add(id(cause))
            pending += filter(None, (cause.__cause__, cause.__context__))
            pending += cause.exceptions if isinstance(cause, BaseExceptionGroup) else ()
    return False


def set_lost_answer(copy: BaseException, verdict: bool) -> None:
    """Give an unpickled exception the verdict on its original. Pickling drops causes and drivers' details."""
    if is_lost_answer(copy) != verdict:
        vars(copy)[_VERDICT] = verdict


def _is_database_lost(error: Any) -> bool:
    package, name = library_name(type(error))
    if package == "sqlalchemy":
        return bool(getattr(error, "connection_invalidated", False))
    if package in _MYSQL_DRIVERS:
        return bool(error.args) and error.args[0] in _MYSQL_CODES
    if package not in ("psycopg", "psycopg2", "asyncpg"):
        return False
    if sqlstate := getattr(error, "sqlstate", None) or getattr(error, "pgcode", None):
        return sqlstate in _SQLSTATES
    # libpq has no SQLSTATE for a broken connection, nor for one that was never made.
    return name in ("OperationalError", "DatabaseError") and not _is_from_connect(error, package)


def _is_from_connect(error: BaseException, package: str) -> bool:
    """Whether the driver's `connect` raised it, and so no statement was sent."""
    return any(
        frame.f_code.co_name == "connect" and frame.f_globals.get("__package__") == package
        for frame, _ in walk_tb(error.__traceback__)
    )
