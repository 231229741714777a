"""A tool: its schema for the model, and how its function is called."""

import inspect
import os
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from toolrail._data.context import ToolContext, for_call
from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.json_tree import copy_json, subschemas
from toolrail._signature.interface import EMPTY, Interface
from toolrail._signature.prose import MAX_DESCRIPTION, shorten
from toolrail._tools.function_type import detect_function_type
from toolrail._tools.options import policy_of
from toolrail._tools.shaping import Shape
from toolrail._tools.tool_names import naming_errors

if TYPE_CHECKING:
    from toolrail._arguments.parser import ArgumentParser
    from toolrail._schema.returns import ReturnType
    from toolrail._tools.previews import Preview

_latest_edit = object()


def latest_edit() -> object:
    """Return a token that is replaced after any tool's description has changed."""
    return _latest_edit


class ToolSpec:
    """One tool. A `Registry` builds it, and only its descriptions ever change."""

    def __init__(self, name: str, interface: Interface, options: Mapping[str, Any]) -> None:
        self.name = name
        self.interface = interface
        self.options = options
        self.description: str = options.get(
            "description", shorten(interface.doc.description, MAX_DESCRIPTION)
        )
        self._parameter_texts: Mapping[str, str] = {}
        self.revision = 0
        """Goes up whenever `describe` changes a text."""

        self.fn: Callable[..., Any] = interface.fn
        self.function_type = detect_function_type(self.fn)
        self.owner: object = interface.owner
        """The object whose methods must not overlap, if any."""
        self.policy = policy_of(options)
        self.errors: tuple[type[Exception], ...] = options.get("errors", ())
        self.result: Callable[[Any], Any] | None = options.get("result")
        self.inject: Mapping[str, Callable[[ToolContext], Any]] = MappingProxyType(options.get("inject", {}))
        self.fixed: Mapping[str, Any] = MappingProxyType({**interface.bound, **options.get("fixed", {})})
        self._apply_options()
        self._unresolved = [each.parameter for each in self._shape.shown.values() if not each.is_resolved]

    def _apply_options(self) -> None:
        self._shape = shape = Shape(self.interface, self.options)
        self._schema = shape.schema
        self.llm_to_python: Mapping[str, str] = MappingProxyType(shape.binding.llm_to_python)
        self.bind = shape.binding.bind
        self.preview: Preview | None = None
        if self.policy.preview is not None:
            from toolrail._tools import previews

            self.preview = previews.Preview(self.policy.preview, shape.schema, self.inject)

    @cached_property
    def defaults(self) -> Mapping[str, Any]:
        """The known defaults, by the names that the model uses."""
        self._resolve_late_names()
        return MappingProxyType(self._shape.defaults())

    @cached_property
    def takes_context(self) -> bool:
        self._resolve_late_names()
        return bool(self._shape.binding.context_names)

    @cached_property
    def has_passwords(self) -> bool:
        """Whether a parameter or a field has `format: password`, as a `SecretStr` does."""
        return any(node.get("format") == "password" for _, node in subschemas(self.json_schema()))

    @cached_property
    def password_parameters(self) -> frozenset[str]:
        """The parameters that are a password or may hold one, as the model names them."""
        if not self.has_passwords:
            return frozenset()
        from toolrail._schema.passwords import password_parameters

        return password_parameters(self._schema)

    def redact(self, arguments: dict[str, Any], values: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Return JSON arguments with each password masked. The dict that is passed in is not changed.

        If they are the JSON form of validated `values`, the hidden fields of those are removed too.
        """
        if values and self._shape.hidden_by_class:
            from toolrail._schema.hidden_fields import without_hidden_fields

            arguments = without_hidden_fields(arguments, values, self._shape.hidden_by_class)
        if not self.has_passwords:
            return arguments
        from toolrail._schema.passwords import mask_passwords

        return mask_passwords(arguments, self._schema)

    @cached_property
    def binds_directly(self) -> bool:
        """Whether `fn(**arguments)` is the whole call."""
        self._resolve_late_names()
        return self._shape.binding.changes_nothing and not self.inject

    @cached_property
    def positions(self) -> tuple[tuple[str, ...], str | None]:
        """The names that a caller's positional values fill, and the name of the list that takes the rest."""
        self._resolve_late_names()
        return self._shape.positions()

    def _resolve_late_names(self) -> None:
        """Resolve annotations again on first use, since a decorator runs before later classes are defined."""
        if self._unresolved:
            from toolrail._signature.signatures import resolve_annotation

            for parameter in self._unresolved:
                resolve_annotation(parameter, self.interface.scope)
            with naming_errors(self.name):
                self._apply_options()
            self._unresolved = []

    def __repr__(self) -> str:
        return f"<ToolSpec {self.name}({', '.join(self._schema['properties'])})>"

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each thing that was guessed, or left out of the schema."""
        self._resolve_late_names()
        if not self.description:
            return (*self._shape.notes, "it has no description")
        is_own = "description" not in self.options
        if is_own and len(self.interface.doc.description) > MAX_DESCRIPTION:
            return (*self._shape.notes, f"its description is cut to {MAX_DESCRIPTION} characters")
        return tuple(self._shape.notes)

    def json_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the arguments, as a copy that the caller may change."""
        self._resolve_late_names()
        return copy_json(self._schema)

    def result_schema(self) -> dict[str, Any] | None:
        """Return the JSON Schema of the result, or None when it is not known or `result=` changes it."""
        return None if self.result else copy_json(self._returns.schema)

    def annotation_of(self, name: str) -> Any:
        """Return the Python type of a parameter that the model sees, as it was written or guessed."""
        shown = self._shape.shown[name]
        is_written = shown.parameter.annotation is not EMPTY and not shown.parameter.is_variadic
        return shown.parameter.annotation if is_written else shown.annotation

    def dump_result(self, output: Any) -> Any:
        """The JSON value that `load_result` needs, if the result's text lacks some of it. Otherwise None."""
        return None if self.result or isinstance(output, str) else self._returns.dump(output)

    def load_result(self, json_value: Any) -> Any:
        """Rebuild a stored result through the return annotation, unless that would change its data."""
        return json_value if self.result else self._returns.load(json_value)

    def describe(self, description: str | None = None, parameters: Mapping[str, str] | None = None) -> None:
        """Replace the tool's description, or those of the parameters named as the model sees them."""
        texts = parameters or {}
        shown = self.json_schema()["properties"]
        if not all(isinstance(text, str) for text in (description or "", *texts.values())):
            raise ToolDefinitionError(f"Tool {self.name!r}: a description must be a string.")
        for name in texts:
            if name not in shown:
                known = ", ".join(shown) or "none"
                raise ToolDefinitionError(f"Tool {self.name!r} shows no parameter {name!r}. It has: {known}.")
        self._set_texts(
            description, {self.llm_to_python.get(name, name): text for name, text in texts.items()}
        )

    def follow(self, base: "ToolSpec", has_own_description: bool) -> None:
        """Keep this tool's descriptions in step with those of `base`."""
        base._followers[self] = has_own_description
        if base._parameter_texts:
            self._set_texts(None, base._parameter_texts)

    @cached_property
    def _followers(self) -> "WeakKeyDictionary[ToolSpec, bool]":
        return WeakKeyDictionary()

    def _set_texts(self, description: str | None, by_python_name: Mapping[str, str]) -> None:
        global _latest_edit
        schema = self.json_schema()
        for name, body in schema["properties"].items():
            text = by_python_name.get(self.llm_to_python.get(name, name))
            if text is not None and body is not False:
                body = schema["properties"][name] = ({} if body is True else body) | {"description": text}
                if not text:
                    del body["description"]
        self._schema = schema
        self._parameter_texts = {**self._parameter_texts, **by_python_name}
        self.description = self.description if description is None else description
        self.revision += 1
        _latest_edit = object()
        for follower, has_own_description in list(self._followers.items()):
            follower._set_texts(None if has_own_description else description, by_python_name)

    @cached_property
    def parser(self) -> "ArgumentParser":
        self._resolve_late_names()
        return self._shape.parser(self.name)

    @cached_property
    def _returns(self) -> "ReturnType":
        from toolrail._schema.returns import ReturnType

        return ReturnType(self.interface)

    async def invoke(
        self, args: Mapping[str, Any] | str | None = None, ctx: ToolContext | None = None
    ) -> Any:
        """Validate and call on this thread, skipping every policy. For unit tests."""
        from toolrail._tools.scopes import enter_each, inject_each

        ctx = for_call(ToolContext() if ctx is None else ctx, os.urandom(12).hex())
        arguments, _ = self.parser.parse({} if args is None else args)
        injected, scopes = await inject_each(self.inject, ctx, _settled)
        async with AsyncExitStack() as stack:
            await enter_each(stack, scopes.values(), ctx)
            injected |= {name: scope.value for name, scope in scopes.items()}
            positional, keywords = self.bind(arguments, injected, ctx)
            value = await _settled(self.fn(*positional, **keywords))
            if isinstance(value, AsyncIterator):
                value = [item async for item in value]
            elif isinstance(value, Iterator):
                value = list(value)
            return await _settled(self.result(value)) if self.result else value


async def _settled(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
