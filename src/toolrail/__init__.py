"""Turn any Python callable into an LLM tool, and run every call through one set of policies."""

from typing import TYPE_CHECKING

from toolrail._data.exports import export_lazily

if TYPE_CHECKING:
    from toolrail._core.executor import Executor as Executor
    from toolrail._core.invocation import Invocation as Invocation
    from toolrail._core.policy_types import Budget as Budget
    from toolrail._core.policy_types import BudgetScope as BudgetScope
    from toolrail._core.policy_types import Guard as Guard
    from toolrail._core.policy_types import Policy as Policy
    from toolrail._core.settings import Approver as Approver
    from toolrail._core.settings import GuardLike as GuardLike
    from toolrail._core.settings import ToolSearch as ToolSearch
    from toolrail._core.terminal import ask_in_terminal as ask_in_terminal
    from toolrail._core.turns.loop import Ask as Ask
    from toolrail._core.turns.loop import LoopOptions as LoopOptions
    from toolrail._core.turns.loop import LoopResult as LoopResult
    from toolrail._core.turns.loop import LoopStop as LoopStop
    from toolrail._core.turns.loop import run_turns as run_turns
    from toolrail._core.turns.loop import run_turns_sync as run_turns_sync
    from toolrail._data.approvers import Approvers as Approvers
    from toolrail._data.approvers import Decision as Decision
    from toolrail._data.approvers import NeedsApproval as NeedsApproval
    from toolrail._data.calls import Stop as Stop
    from toolrail._data.calls import ToolCall as ToolCall
    from toolrail._data.calls import ToolResult as ToolResult
    from toolrail._data.calls import Turn as Turn
    from toolrail._data.context import ToolContext as ToolContext
    from toolrail._data.errors import ApprovalError as ApprovalError
    from toolrail._data.errors import ApprovalPending as ApprovalPending
    from toolrail._data.errors import BudgetExceeded as BudgetExceeded
    from toolrail._data.errors import CallDenied as CallDenied
    from toolrail._data.errors import CallError as CallError
    from toolrail._data.errors import InvalidArguments as InvalidArguments
    from toolrail._data.errors import OutcomeUnknown as OutcomeUnknown
    from toolrail._data.errors import Status as Status
    from toolrail._data.errors import StoreError as StoreError
    from toolrail._data.errors import ToolCrashed as ToolCrashed
    from toolrail._data.errors import ToolDefinitionError as ToolDefinitionError
    from toolrail._data.errors import ToolError as ToolError
    from toolrail._data.errors import ToolrailError as ToolrailError
    from toolrail._data.errors import ToolTimeout as ToolTimeout
    from toolrail._data.errors import UnknownTool as UnknownTool
    from toolrail._data.media import Media as Media
    from toolrail._data.notification import Event as Event
    from toolrail._data.notification import Notification as Notification
    from toolrail._data.notification import Notify as Notify
    from toolrail._data.notification import Topic as Topic
    from toolrail._data.records import Approval as Approval
    from toolrail._data.records import ApprovalStatus as ApprovalStatus
    from toolrail._data.records import CallRecord as CallRecord
    from toolrail._data.records import Filters as Filters
    from toolrail._data.records import LogEntry as LogEntry
    from toolrail._data.records import RecordStatus as RecordStatus
    from toolrail._function_tool.execution import Via as Via
    from toolrail._function_tool.expression import FunctionExpression as FunctionExpression
    from toolrail._function_tool.literals import ExpressionError as ExpressionError
    from toolrail._function_tool.specs import get_fun_schema as get_fun_schema
    from toolrail._function_tool.tool import FunctionTool as FunctionTool
    from toolrail._function_tool.tool import find_instance_name_from_self as find_instance_name_from_self
    from toolrail._function_tool.views import Function as Function
    from toolrail._function_tool.views import FunctionDefinition as FunctionDefinition
    from toolrail._function_tool.views import FunctionOutput as FunctionOutput
    from toolrail._results.result_types import register_result_type as register_result_type
    from toolrail._runtime.on_loop import is_running_in_event_loop as is_running_in_event_loop
    from toolrail._runtime.owner_thread import OwnerThread as OwnerThread
    from toolrail._runtime.runtime import Runtime as Runtime
    from toolrail._signature.sources import DeclaredParameters as DeclaredParameters
    from toolrail._signature.sources import ParameterSource as ParameterSource
    from toolrail._signature.sources import register_parameter_source as register_parameter_source
    from toolrail._tools.function_schema import FunctionSchema as FunctionSchema
    from toolrail._tools.function_schema import ParameterSchema as ParameterSchema
    from toolrail._tools.function_schema import SchemaTypes as SchemaTypes
    from toolrail._tools.function_schema import get_schemas as get_schemas
    from toolrail._tools.function_type import FunctionType as FunctionType
    from toolrail._tools.groups import ImportedTools as ImportedTools
    from toolrail._tools.options import ApprovalRule as ApprovalRule
    from toolrail._tools.options import CostRule as CostRule
    from toolrail._tools.options import Errors as Errors
    from toolrail._tools.options import Isolation as Isolation
    from toolrail._tools.options import OnceRule as OnceRule
    from toolrail._tools.options import PolicyOptions as PolicyOptions
    from toolrail._tools.options import SharedOptions as SharedOptions
    from toolrail._tools.options import ToolOptions as ToolOptions
    from toolrail._tools.registry import Embed as Embed
    from toolrail._tools.registry import LangChainTool as LangChainTool
    from toolrail._tools.registry import Registry as Registry
    from toolrail._tools.spec import ToolSpec as ToolSpec
    from toolrail._webhooks import SlackWebhook as SlackWebhook
    from toolrail._webhooks import Webhook as Webhook
    from toolrail.providers import ProviderName as ProviderName
    from toolrail.providers import ReplyError as ReplyError
    from toolrail.sandbox import SandboxLimits as SandboxLimits
    from toolrail.sandbox import SandboxResult as SandboxResult
    from toolrail.sandbox import code_mode as code_mode
    from toolrail.sandbox import sandbox_exec as sandbox_exec
    from toolrail.sandbox import sandbox_exec_async as sandbox_exec_async
    from toolrail.training import Component as Component
    from toolrail.training import FunGradComponent as FunGradComponent
    from toolrail.training import GradComponent as GradComponent
    from toolrail.training import Parameter as Parameter

_EXPORTS = {
    "_data.notification": "Event Notification Notify Topic",
    "_webhooks": "SlackWebhook Webhook",
    "_data.records": "Approval ApprovalStatus CallRecord Filters LogEntry RecordStatus",
    "_data.approvers": "Approvers Decision NeedsApproval",
    "_core.settings": "Approver GuardLike ToolSearch",
    "_core.policy_types": "Budget BudgetScope Guard Policy",
    "_runtime.runtime": "Runtime",
    "_tools.options": "ApprovalRule CostRule Errors Isolation OnceRule PolicyOptions "
    "SharedOptions ToolOptions",
    "_data.calls": "Stop ToolCall ToolResult Turn",
    "_function_tool.execution": "Via",
    "_data.context": "ToolContext",
    "_data.errors": "ApprovalError ApprovalPending BudgetExceeded CallDenied CallError InvalidArguments "
    "OutcomeUnknown StoreError ToolCrashed ToolDefinitionError ToolError ToolrailError ToolTimeout "
    "Status UnknownTool",
    "_data.media": "Media",
    "_tools.function_schema": "FunctionSchema ParameterSchema SchemaTypes get_schemas",
    "_tools.registry": "Embed LangChainTool Registry",
    "_tools.groups": "ImportedTools",
    "_tools.spec": "ToolSpec",
    "_signature.sources": "DeclaredParameters ParameterSource register_parameter_source",
    "_core.executor": "Executor",
    "_function_tool.expression": "FunctionExpression",
    "_function_tool.literals": "ExpressionError",
    "_function_tool.specs": "get_fun_schema",
    "_function_tool.tool": "FunctionTool find_instance_name_from_self",
    "_function_tool.views": "Function FunctionDefinition FunctionOutput",
    "_tools.function_type": "FunctionType",
    "training": "Component FunGradComponent GradComponent Parameter",
    "_core.terminal": "ask_in_terminal",
    "_core.invocation": "Invocation",
    "_runtime.on_loop": "is_running_in_event_loop",
    "_runtime.owner_thread": "OwnerThread",
    "_core.turns.loop": "Ask LoopOptions LoopResult LoopStop run_turns run_turns_sync",
    "providers": "ProviderName ReplyError",
    "sandbox": "SandboxLimits SandboxResult code_mode sandbox_exec sandbox_exec_async",
    "_results.result_types": "register_result_type",
}
export_lazily(globals(), _EXPORTS)
