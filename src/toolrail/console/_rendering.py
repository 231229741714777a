"""Renders the templates. Every value is HTML-escaped, with invisible characters spelt out."""

from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse

from toolrail.console import _text
from toolrail.console._access import ConsoleOptions
from toolrail.console._forms import without_null
from toolrail.console._requests import zone_of
from toolrail.extend import MASK, escaped, iso_time, now


def url_for(request: Request, path: str, /, **query: Any) -> str:
    """A path of the console, wherever it is mounted."""
    given = {name: value for name, value in query.items() if value}
    address = quote(request.scope.get("root_path", "").rstrip("/") + path, errors="replace")
    return f"{address}?{urlencode(given, errors='replace')}" if given else address


def render(
    request: Request, options: ConsoleOptions, template: str, status: int = 200, **values: Any
) -> HTMLResponse:
    html = _environment.get_template(template).render(
        {"access": None, "section": None, **values},
        url=partial(url_for, request),
        query=request.query_params,
        title=options.title,
        has_sign_out=request.app.state.has_sign_out,
        zone=zone_of(request),
        now=now(),
    )
    return HTMLResponse(html, status)


def compile_templates() -> None:
    """Compile at start-up, so that the first request for each page is not slow."""
    for name in _environment.list_templates():
        _environment.get_template(name)


def _spelt_out(value: Any) -> Any:
    return value if isinstance(value, Markup) else escaped(str(value))


@pass_context
def _local(context: Context, seconds: float, format: str) -> str:
    """Every format starts with the day, which needs no leading zero."""
    return datetime.fromtimestamp(seconds, context["zone"]).strftime(format).removeprefix("0")


_environment = Environment(
    loader=PackageLoader("toolrail.console"),
    autoescape=True,
    finalize=_spelt_out,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters.update(
    duration=_text.duration,
    iso=iso_time,
    json=_text.readable_json,
    label=_text.label_of,
    local=_local,
    marked=_text.marked,
    shortened=_text.shortened,
    span=_text.span,
    status_label=_text.status_label,
    summary=_text.summary,
    thousands="{:,}".format,
)
_environment.globals.update(
    ACTIONS=_text.ACTIONS, ERRORS=_text.ERRORS, STATUSES=_text.STATUSES, MASK=MASK, without_null=without_null
)
