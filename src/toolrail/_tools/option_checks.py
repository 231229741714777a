"""Checks a tool's options: their values, the parameters that they name, and that they can be enforced."""

from collections.abc import Callable, Mapping
from typing import Any, get_args

from toolrail._data.approvers import Approvers
from toolrail._data.checks import FLAG, FUNCTION, SECONDS, TEXT, Check, is_amount, one_or_many
from toolrail._data.credentials import CREDENTIAL_NAMES, TRANSPORT_NAMES, is_listed
from toolrail._data.errors import ToolDefinitionError
from toolrail._schema.reshaping import declares_names_elsewhere
from toolrail._signature.interface import EMPTY, Interface, Param
from toolrail._signature.markers import marker_of
from toolrail._tools.function_type import FunctionType
from toolrail._tools.options import WITHHOLDING, Isolation, PolicyOptions
from toolrail._tools.shaping import not_supplied
from toolrail._tools.spec import ToolSpec
from toolrail._tools.tool_names import LEGAL_NAME, NAME_RULE, near_name_hint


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
    """Return a private copy of the options, with a tuple for each that takes one value or many."""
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


def check_parameter_names(interface: Interface, options: Mapping[str, Any]) -> None:
    """Refuse an option that names the wrong parameter, and a parameter that nothing would supply."""
    named_by: dict[str, str] = {}
    for option in (*WITHHOLDING, "rename"):
        for name in options.get(option, ()):
            if named_by.setdefault(name, option) != option:
                raise ToolDefinitionError(f"{name!r} is in both {named_by[name]}= and {option}=. Keep one.")
            _check_name(interface, option, name, options[option])
    for name in options.get("expose", ()):
        if not (is_listed(name) or interface.accepts(name)):  # a listed name may be a field, at any depth
            known = [*(each.name for each in interface.parameters), *CREDENTIAL_NAMES, *TRANSPORT_NAMES]
            raise ToolDefinitionError(
                f"expose= names {name!r}, which is not a parameter.{near_name_hint(name, known)}"
            )
    for name, parameter in interface.undeclared.items():
        if named_by.get(name) not in ("fixed", "inject"):
            _check_can_be_omitted(interface, parameter)


def _check_name(interface: Interface, option: str, name: str, given: Any) -> None:
    if name in interface.bound:
        raise ToolDefinitionError(f"{option}= names {name!r}, which the partial already binds.")
    parameter = next((each for each in interface.parameters if each.name == name), None)
    if parameter is None:
        # **kwargs takes any name, but a near miss is a typo that would leave the real parameter exposed.
        names = [each.name for each in interface.parameters if not each.is_context]
        hint = near_name_hint(name, names)
        if hint or option == "rename" or not interface.accepts(name):
            known = hint or f" Its parameters are: {', '.join(names) or 'none'}."
            raise ToolDefinitionError(f"{option}= names {name!r}, which is not a parameter.{known}")
    elif parameter.is_context:
        raise ToolDefinitionError(f"{option}= names {name!r}, but the ToolContext is given at call time.")
    elif option == "hide" and marker_of(parameter.default):
        raise not_supplied(parameter)
    elif option == "hide" and not parameter.may_be_omitted:
        raise ToolDefinitionError(
            f"hide= needs a plain default, not Field(), and {name!r} has none. Use fixed= or inject=."
        )
    elif option == "fixed" and parameter.is_variadic and not isinstance(given[name], list | tuple):
        raise ToolDefinitionError(f"fixed= must give a list for *{name}.")


def _check_can_be_omitted(interface: Interface, parameter: Param) -> None:
    """For a function's parameter that is neither in its declared schema nor supplied by an option."""
    if parameter.marker:
        raise not_supplied(parameter)
    if parameter.default is EMPTY and not declares_names_elsewhere(interface.schema or {}):
        raise ToolDefinitionError(
            f"the function requires {parameter.name!r}, which the schema does not declare. "
            "Declare it, or supply it with fixed= or inject=."
        )


def check_policy(spec: ToolSpec) -> None:
    """Refuse policy options that contradict each other, or that name a field which does not exist."""
    policy = spec.policy
    if fault := _why_unenforceable(policy, spec.function_type, spec.owner):
        raise ToolDefinitionError(fault)
    if policy.destinations or isinstance(policy.trusted, tuple):
        from toolrail._tools.labels import check_labels

        check_labels(spec)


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
