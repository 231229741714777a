"""All that a front or a store may import, besides the names in `toolrail` itself.

A *front* turns some protocol into `ToolCall`s and decisions, through `Front`. A *store* subclasses `Store`.
"""

from typing import TYPE_CHECKING

from toolrail._data.exports import export_lazily

if TYPE_CHECKING:
    from toolrail._arguments.json_input import Unreadable as Unreadable
    from toolrail._arguments.json_input import find_rounded as find_rounded
    from toolrail._arguments.json_input import read_json as read_json
    from toolrail._core.caller import CallerId as CallerId
    from toolrail._core.caller import Tenant as Tenant
    from toolrail._core.caller import caller_of as caller_of
    from toolrail._core.caller import why_stateful as why_stateful
    from toolrail._core.digests import Canonical as Canonical
    from toolrail._core.digests import digest as digest
    from toolrail._core.failures import ResultLost as ResultLost
    from toolrail._core.failures import logger as logger
    from toolrail._core.front import DerivedExecutor as DerivedExecutor
    from toolrail._core.front import Front as Front
    from toolrail._core.front import Pause as Pause
    from toolrail._core.front import PreparedCall as PreparedCall
    from toolrail._core.front import idempotency_key_of as idempotency_key_of
    from toolrail._core.front import pause_of as pause_of
    from toolrail._core.front import stop_reply as stop_reply
    from toolrail._core.front import with_copied_tools as with_copied_tools
    from toolrail._core.gate.format_1 import format_1_digest as format_1_digest
    from toolrail._core.ledger.decisions import why_not_approver as why_not_approver
    from toolrail._core.ledger.export import ExportFormat as ExportFormat
    from toolrail._core.ledger.export import export_history as export_history
    from toolrail._core.ledger.export import iso_time as iso_time
    from toolrail._core.ledger.export import record_as_json as record_as_json
    from toolrail._core.ledger.export import whole_history as whole_history
    from toolrail._core.policy_types import Remote as Remote
    from toolrail._core.storage import on_store as on_store
    from toolrail._core.terminal import describe as describe
    from toolrail._core.terminal import escaped as escaped
    from toolrail._core.terminal import is_visible as is_visible
    from toolrail._core.terminal import printable as printable
    from toolrail._core.turns.catalog import Catalog as Catalog
    from toolrail._core.turns.tool_search import Visibility as Visibility
    from toolrail._data.checks import one_or_many as one_or_many
    from toolrail._data.context import ProgressListener as ProgressListener
    from toolrail._data.context import hearing_progress as hearing_progress
    from toolrail._data.errors import ToolPaused as ToolPaused
    from toolrail._data.extras import needs_extra as needs_extra
    from toolrail._results import MAX_ITEMS as MAX_ITEMS
    from toolrail._results import NoJsonForm as NoJsonForm
    from toolrail._results import Truncated as Truncated
    from toolrail._results import clip as clip
    from toolrail._results import render as render
    from toolrail._results import to_plain as to_plain
    from toolrail._runtime.blocking import BLOCKING as BLOCKING
    from toolrail._runtime.blocking import run_blocking as run_blocking
    from toolrail._runtime.clock import now as now
    from toolrail._runtime.jobs import Job as Job
    from toolrail._runtime.jobs import Outcome as Outcome
    from toolrail._runtime.jobs import Signal as Signal
    from toolrail._runtime.on_loop import ASYNC as ASYNC
    from toolrail._runtime.runtime import Runtime as Runtime
    from toolrail._runtime.standard_streams import discard_stdout as discard_stdout
    from toolrail._runtime.standard_streams import reserve_stdin as reserve_stdin
    from toolrail._runtime.standard_streams import reserve_stdout as reserve_stdout
    from toolrail._schema.json_tree import MASK as MASK
    from toolrail._schema.json_tree import Schema as Schema
    from toolrail._schema.json_tree import subschemas as subschemas
    from toolrail._schema.normalizing import checker_for as checker_for
    from toolrail._tools.tool_names import near_name_hint as near_name_hint
    from toolrail.providers import read_reply as read_reply
    from toolrail.providers._base import SEARCH_TOOL as SEARCH_TOOL
    from toolrail.providers._media import MEGABYTE as MEGABYTE
    from toolrail.providers._media import PDF as PDF
    from toolrail.providers._media import WEB_IMAGES as WEB_IMAGES
    from toolrail.providers._media import MediaSorter as MediaSorter
    from toolrail.providers._media import base64_of as base64_of
    from toolrail.providers._media import data_url as data_url
    from toolrail.providers._media import family as family
    from toolrail.providers._media import file_name as file_name
    from toolrail.providers._wire import close_arguments as close_arguments
    from toolrail.stores import ANY as ANY
    from toolrail.stores import CallQuery as CallQuery
    from toolrail.stores import CallRow as CallRow
    from toolrail.stores import CallWrite as CallWrite
    from toolrail.stores import Charge as Charge
    from toolrail.stores import Store as Store
    from toolrail.stores import open_store as open_store

export_lazily(
    globals(),
    {
        "_arguments.json_input": "Unreadable find_rounded read_json",
        "_core.caller": "CallerId Tenant caller_of why_stateful",
        "_core.turns.catalog": "Catalog",
        "_core.digests": "Canonical digest",
        "_core.failures": "ResultLost logger",
        "_core.front": "DerivedExecutor Front Pause PreparedCall idempotency_key_of pause_of stop_reply "
        "with_copied_tools",
        "_core.ledger.decisions": "why_not_approver",
        "_core.ledger.export": "ExportFormat export_history iso_time record_as_json whole_history",
        "_core.gate.format_1": "format_1_digest",
        "_core.storage": "on_store",
        "_core.terminal": "describe escaped is_visible printable",
        "_core.policy_types": "Remote",
        "_core.turns.tool_search": "Visibility",
        "_data.context": "ProgressListener hearing_progress",
        "_data.errors": "ToolPaused",
        "_data.extras": "needs_extra",
        "_results": "MAX_ITEMS NoJsonForm Truncated clip render to_plain",
        "_runtime.blocking": "BLOCKING run_blocking",
        "_runtime.clock": "now",
        "_runtime.jobs": "Job Outcome Signal",
        "_runtime.on_loop": "ASYNC",
        "_runtime.runtime": "Runtime",
        "_runtime.standard_streams": "discard_stdout reserve_stdin reserve_stdout",
        "_schema.json_tree": "MASK Schema subschemas",
        "_schema.normalizing": "checker_for",
        "_data.checks": "one_or_many",
        "_tools.tool_names": "near_name_hint",
        "providers": "read_reply",
        "providers._base": "SEARCH_TOOL",
        "providers._media": "MEGABYTE PDF WEB_IMAGES MediaSorter base64_of data_url family file_name",
        "providers._wire": "close_arguments",
        "stores": "ANY CallQuery CallRow CallWrite Charge Store open_store",
    },
)
