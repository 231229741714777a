"""What each API's finish reasons mean."""

from typing import Literal

Finish = Literal["done", "paused", "cut", "malformed", "discarded", "unknown"]

ENDED_EARLY = "the stream ended early"

# One table for all APIs, since gateways and frameworks pass one API's reasons on in another's format.
_REASONS: dict[Finish, str] = {
    "done": "stop end_turn stop_sequence eos eos_token end complete completed idle load unload "
    "tool_calls tool_call tool_use function_call requires_action finish_reason_unspecified",
    "paused": "pause_turn compaction",
    "cut": "length model_length max_tokens max_output_tokens model_context_window_exceeded server_timeout "
    "incomplete abort cancelled error network_error insufficient_system_resource budget_exceeded "
    "continuation requires_continuation",
    "malformed": "malformed_function_call unexpected_tool_call malformed_tool_use",
    "discarded": "content_filter content_filtered guardrail_intervened refusal sensitive error_toxic "
    "schema_enforcement_failed malformed_model_output malformed_response safety recitation language other "
    "blocklist prohibited_content spii image_safety image_prohibited_content image_recitation image_other "
    "no_image too_many_tool_calls missing_thought_signature escalation pup_limited_disabled model_armor",
}
_MEANINGS: dict[str, Finish] = {
    **{reason: finish for finish, reasons in _REASONS.items() for reason in reasons.split()},
    ENDED_EARLY: "cut",
}


def classify_finish(reason: object) -> Finish:
    """What a finish reason of any API means. It may be text in either case, an SDK's enum, or None.

    After "cut" the last call may be incomplete. After "malformed" or "discarded" no call may run.
    """
    if not reason:
        return "done"
    return _MEANINGS.get(str(getattr(reason, "value", reason)).lower(), "unknown")
