"""A web console in which people decide approvals, settle unknown outcomes and read the history."""

from toolrail.extend import needs_extra

with needs_extra("console"):
    from toolrail.console._app import console_app
    from toolrail.console._auth import ALL_TENANTS, Auth, Person, TokenAuth
    from toolrail.console._server import run_console

__all__ = ["ALL_TENANTS", "Auth", "Person", "TokenAuth", "console_app", "run_console"]
