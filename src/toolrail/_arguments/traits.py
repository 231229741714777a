"""What a tool's validator can miss. This is worked out once, and decides which checks each call runs."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol


class Validator(Protocol):
    """The part of `pydantic_core.SchemaValidator` that a parser uses. Both raise `ValidationError`."""

    def validate_json(self, text: str | bytes, /, *, strict: bool | None = None) -> Any: ...

    def validate_python(self, data: Any, /, *, strict: bool | None = None) -> Any: ...


class Traits(NamedTuple):
    """The defaults describe a validator of plain scalars, which misses nothing but a repeated name."""

    takes_dates: bool = False
    """pydantic reads bare digits as seconds since 1970."""
    takes_decimals: bool = False
    """A JSON parser rounds a long number before it becomes a Decimal."""
    takes_true_for_one: bool = False
    """A choice of 0 or 1, or a user's validator, may accept a boolean as a number."""
    merges_keys: bool = False
    """Two keys of a dict may become one, such as "1" and "01"."""
    drops_names: bool = False
    """The validator may ignore an unknown name, or accept one that is hidden from the model."""
    extra: Literal["forbid"] | None = None
    """The `extra=` that the validator passes to pydantic. It can change which member of a union is picked."""
    always_audits: bool = False
    """The validator can miss something that no quick test finds."""
    fits_limits: Callable[[Any], bool] | None = None
    """A quick test of the limits that only the JSON Schema states, if there are any."""
    audited: Mapping[str, Any] | None = None
    """The schema for the audit, if that is not the one that the validator enforces."""

    takes_nan: bool = False
    """The validator may accept NaN or an infinity."""
    takes_any_depth: bool = False
    """The types do not bound how deeply the input is nested."""
    returns_json: bool = False
    """The validator converts nothing, so its output is the parsed JSON."""
    adds_names: bool = False
    """The output may hold names or items that the input did not."""
    exposes_input: bool = False
    """User code may get the very objects that were given, and change them."""
    prefers_text: bool = False
    """Strict mode treats JSON text and equal Python data differently."""
    has_guesses: bool = False
    """Some arguments take any value, because their type in the shown schema is a guess."""
    is_repeatable: bool = True
    """The same input always results in equal values."""

    @property
    def may_need_audit(self) -> bool:
        misreads = self.takes_dates or self.takes_decimals or self.takes_true_for_one
        return misreads or self.merges_keys or self.always_audits or self.fits_limits is not None
