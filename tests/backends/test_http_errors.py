"""FastAPI's and Starlette's errors, as the model reads them."""

import fastapi
import pytest
import starlette.exceptions

from toolrail import ToolCrashed, ToolError


@pytest.mark.parametrize("where", ["tool", "injector", "scope"])
@pytest.mark.parametrize(
    ("error", "text"),
    [
        (fastapi.HTTPException(404, "No such invoice"), "HTTP 404: No such invoice"),
        (fastapi.HTTPException(422, {"cents": "too high"}, {"X-Key": "k"}), 'HTTP 422: {"cents":"too high"}'),
        (starlette.exceptions.HTTPException(403), "HTTP 403: Forbidden"),
        (fastapi.HTTPException(500, "secret"), None),
        (fastapi.HTTPException(302, "secret"), None),
    ],
)
def test_only_a_4xx_status_is_read_by_the_model(driven, registry, where, error, text):
    def fail(value):
        raise error

    def scope(ctx):
        yield fail(ctx)

    injector = {"tool": id, "injector": fail, "scope": scope}[where]
    registry.wrap(fail, inject={"value": injector})
    result = driven(registry).ask("fail")
    if text is None:
        assert (type(result.error), "secret" in result.text) == (ToolCrashed, False)
    else:
        assert (type(result.error), result.text) == (ToolError, text)
