"""Checks a tool's options, and refuses policies that cannot be enforced."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, get_args

from toolrail._data.approvers import Approvers
from toolrail._data.checks import FLAG, FUNCTION, SECONDS, TEXT, Check, is_amount, one_or_many
from toolrail._data.errors import ToolDefinitionError
from toolrail._tools.function_type import FunctionType
from toolrail._tools.options import Isolation, PolicyOptions
from toolrail._tools.tool_names import LEGAL_NAME, NAME_RULE, near_name_hint

_DEFAULT_POLICY = PolicyOptions()
_POLICY_NAMES = frozenset(field.name for field in dataclasses.fields(PolicyOptions))


def _each(test: Callable[[Any], object], expected: str) -> Check:
    return Check(lambda values: all(map(test, values)), expected)


def _by_parameter(test: Callable[[Any], object], expected: str) -> Check:
    return Check(
        lambda value: (
            isinstance(value, Mapping) and all(isinstance(k, str) and test(v) for k, v in value.items())
        ),
        f"a mapping of parameter names to {expected}",
        shows_value=False,
    )


_NAME = Check(lambda value: isinstance(value, str) and value, "a string that is not empty")
_TEXTS = _each(TEXT.passes, "a string or a list of strings")
_EXCEPTIONS = _each(
    lambda value: isinstance(value, type) and issubclass(value, Exception),
    "an Exception subclass or a list of them",
)
_RULES = {
    "name": Check(lambda value: isinstance(value, str) and LEGAL_NAME.fullmatch(value), NAME_RULE),
    "description": TEXT,
    "fixed": _by_parameter(lambda _: True, "values"),
    "hide": _TEXTS,
    "expose": _TEXTS,
    "rename": _by_parameter(_NAME.passes, "new names"),
    "result": FUNCTION,
    "inject": _by_parameter(callable, "functions of the ToolContext"),
    "errors": _EXCEPTIONS,
    "open_kwargs": FLAG,
    "kind": _NAME,
    "tags": _TEXTS,
    "parallel_safe": FLAG,
    "idempotent": FLAG,
    "require_approval": Check(
        lambda value: isinstance(value, bool | Approvers) or (callable(value) and value is not Approvers),
        "True, False, Approvers(...) or a function of (arguments, ctx)",
    ),
    "once": Check(
        lambda value: isinstance(value, bool) or callable(value),
        "True, False or a function of (arguments, ctx)",
    ),
    "unknown_on": _EXCEPTIONS,
    "destinations": _TEXTS,
    "trusted": Check(
        lambda value: isinstance(value, bool) or _TEXTS.passes(value), "True, False or field names"
    ),
    "preview": FUNCTION,
    "cost": Check(
        lambda value: is_amount(value) or callable(value),
        "a number of 0 or more, or a function of (arguments, ctx)",
    ),
    "timeout": SECONDS.or_none(),
    "retries": Check(
        lambda value: is_amount(value) and isinstance(value, int), "a whole number of 0 or more"
    ),
    "retry_on": _EXCEPTIONS,
    "backoff": Check(is_amount, "a number of seconds, 0 or more"),
    "cache_ttl": SECONDS.or_none(),
    "isolation": Check(lambda value: value in get_args(Isolation), '"thread", "inline" or "process"'),
    "remote": FLAG,
}
_ONE_OR_MANY = frozenset({"hide", "expose", "errors", "tags", "retry_on", "unknown_on", "destinations"})
_MAPPINGS = frozenset({"fixed", "rename", "inject"})
_NONE_MEANS_UNSET = frozenset({"name", "description", "result", "preview"})


def check_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """A private copy of the options, with a tuple wherever one value or many may be given."""
    checked = {}
    for option, given in options.items():
        if option not in _RULES:
            hint = near_name_hint(option, _RULES) or f" The options are: {', '.join(_RULES)}."
            raise ToolDefinitionError(f"there is no option {option!r}.{hint}")
        if given is None and option in _NONE_MEANS_UNSET:
            continue
        takes_many = option in _ONE_OR_MANY or (option == "trusted" and not isinstance(given, bool))
        value = one_or_many(given) if takes_many else given
        if not _RULES[option].passes(value):
            raise _RULES[option].error(f"{option}=", given)
        checked[option] = dict(value) if option in _MAPPINGS else value
    return checked


def overlay(base: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """Merge checked options; `extra` wins. Parameter options accumulate, so nothing hidden is exposed."""
    merged = {**base, **extra}
    for option in base.keys() & extra.keys():
        if option in _MAPPINGS:
            merged[option] = base[option] | extra[option]
        elif option == "hide":
            merged[option] = base[option] + extra[option]
    return merged


def make_policy(options: Mapping[str, Any], function_type: FunctionType, owner: object) -> PolicyOptions:
    chosen = {option: value for option, value in options.items() if option in _POLICY_NAMES}
    if not chosen:
        return _DEFAULT_POLICY
    policy = PolicyOptions(**{**chosen, "tags": frozenset(chosen.get("tags", ()))})
    if fault := _why_unenforceable(policy, function_type, owner):
        raise ToolDefinitionError(fault)
    return policy


def _why_unenforceable(policy: PolicyOptions, function_type: FunctionType, owner: object) -> str | None:
    blocks = function_type in (FunctionType.SYNC, FunctionType.SYNC_GENERATOR)
    if policy.retries and not (policy.retry_on or policy.idempotent):
        return (
            "retries= could repeat a call that took effect. Name the exceptions that are safe to retry "
            "with retry_on=, or say idempotent=True."
        )
    if policy.retry_on and not policy.retries:
        return "retry_on= does nothing without retries=. Say how many retries to make."
    if policy.timeout is not None and policy.isolation == "inline" and blocks:
        return (
            'timeout= cannot interrupt a blocking function with isolation="inline". '
            'Use isolation="thread" or "process".'
        )
    if policy.isolation == "process" and policy.remote:
        return 'remote=True already runs the tool in another process. Drop isolation="process".'
    if policy.isolation == "process" and owner is not None and not policy.parallel_safe:
        return (
            f'isolation="process" runs on a copy of the {type(owner).__name__}, so changes to it would be '
            "lost. Say parallel_safe=True if the tool changes nothing in it."
        )
    if policy.preview is not None and not policy.may_ask:
        return "preview= is shown only to an approver. Add require_approval=."
    if policy.once and policy.cache_ttl:
        return "once= already gives a repeated call its stored result. Drop cache_ttl=."
    return None
