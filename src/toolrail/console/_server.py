"""The console as a server of its own, for the people at this machine."""

import socket
import webbrowser
from typing import Any

import uvicorn

from toolrail import Executor
from toolrail.console._app import console_app
from toolrail.console._auth import Person, TokenAuth
from toolrail.extend import escaped


def run_console(
    executor: Executor, *people: Person, port: int = 8750, open_browser: bool = False, **options: Any
) -> None:
    """Serve the console on loopback until interrupted, and print a sign-in link for each person.

    Port 0 picks a free one. `options` are those of `console_app`.
    """
    auth = TokenAuth(*people)
    app = console_app(executor, auth=auth, **options)
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        links = {person: f"{address}/sign-in?token={token}" for person, token in auth.tokens.items()}
        print(f"The console is at {address}. Ctrl+C stops it.")
        for person, link in links.items():
            print(f"\nSign in as {escaped(person.name)}:\n  {link}", flush=True)
        if open_browser and people:
            webbrowser.open(links[people[0]])
        # An access log would hold the tokens.
        uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False)).run([listener])
