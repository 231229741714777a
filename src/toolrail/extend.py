"""All that a front or a store may import, besides the names in `toolrail` itself.

A *front* turns some protocol into `ToolCall`s and decisions, through `Front`. A *store* subclasses `Store`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from toolrail._arguments.json_input import Unreadable, find_rounded, read_json
from toolrail._core.caller import Caller, Tenant, caller_of, context_entries, why_stateful
from toolrail._core.catalog import Catalog
from toolrail._core.digests import Canonical, digest
from toolrail._core.failures import ResultLost, logger
from toolrail._core.front import (
    DerivedExecutor,
    Front,
    Pause,
    PreparedCall,
    idempotency_key_of,
    pause_of,
    stop_reply,
)
from toolrail._core.ledger.decisions import MASK
from toolrail._core.ledger.decisions import _why_not as why_not_approver
from toolrail._core.ledger.export import export_history, iso_time, record_as_json, whole_history
from toolrail._core.ledger.format_1 import _digest as format_1_digest
from toolrail._core.storage import on_store
from toolrail._core.terminal import describe, escaped, is_visible, printable
from toolrail._data.context import hearing_progress
from toolrail._data.errors import ToolPaused
from toolrail._data.extras import needs_extra
from toolrail._results import MAX_ITEMS, NoJsonForm, Truncated, clip, render, to_plain
from toolrail._runtime.blocking import BLOCKING, run_blocking
from toolrail._runtime.clock import now
from toolrail._runtime.jobs import Signal
from toolrail._runtime.on_loop import ASYNC
from toolrail._runtime.runtime import Runtime
from toolrail._runtime.standard_streams import discard_stdout, reserve_stdin, reserve_stdout
from toolrail._schema.json_tree import subschemas
from toolrail._tools.option_checks import near_name_hint, one_or_many
from toolrail.providers import read_reply
from toolrail.providers._base import SEARCH_TOOL
from toolrail.providers._media import (
    MEGABYTE,
    PDF,
    WEB_IMAGES,
    MediaSorter,
    base64_of,
    data_url,
    family,
    file_name,
)
from toolrail.providers._wire import close_arguments
from toolrail.stores import ANY, CallQuery, CallRow, CallWrite, Charge, Store, open_store

__all__ = [
    "ANY",
    "ASYNC",
    "BLOCKING",
    "MASK",
    "MAX_ITEMS",
    "MEGABYTE",
    "PDF",
    "SEARCH_TOOL",
    "WEB_IMAGES",
    "CallQuery",
    "CallRow",
    "CallWrite",
    "Caller",
    "Canonical",
    "Catalog",
    "Charge",
    "DerivedExecutor",
    "Front",
    "MediaSorter",
    "NoJsonForm",
    "Pause",
    "PreparedCall",
    "ResultLost",
    "Runtime",
    "Signal",
    "Store",
    "Tenant",
    "ToolPaused",
    "Truncated",
    "Unreadable",
    "base64_of",
    "caller_of",
    "checker_for",
    "clip",
    "close_arguments",
    "context_entries",
    "data_url",
    "describe",
    "digest",
    "discard_stdout",
    "escaped",
    "export_history",
    "family",
    "file_name",
    "find_rounded",
    "format_1_digest",
    "hearing_progress",
    "idempotency_key_of",
    "is_visible",
    "iso_time",
    "logger",
    "near_name_hint",
    "needs_extra",
    "now",
    "on_store",
    "one_or_many",
    "open_store",
    "pause_of",
    "printable",
    "read_json",
    "read_reply",
    "record_as_json",
    "render",
    "reserve_stdin",
    "reserve_stdout",
    "run_blocking",
    "stop_reply",
    "subschemas",
    "to_plain",
    "whole_history",
    "why_not_approver",
    "why_stateful",
]


def checker_for(schema: Mapping[str, Any]) -> Callable[[Any], bool]:
    """A test of whether JSON data is valid for a JSON Schema."""
    from toolrail._schema import normalizing  # loads the validator

    return normalizing.checker_for(schema)
