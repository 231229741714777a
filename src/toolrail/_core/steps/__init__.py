"""The steps of a tool's chain. Each wraps the rest of the chain, and is imported only if a tool uses it."""

from typing import TYPE_CHECKING

from toolrail._data.exports import export_lazily

if TYPE_CHECKING:
    from toolrail._core.steps.attempt import attempting as attempting
    from toolrail._core.steps.budget import charging as charging
    from toolrail._core.steps.budget import meters_of as meters_of
    from toolrail._core.steps.cache import ResultCache as ResultCache
    from toolrail._core.steps.guards import filtering as filtering
    from toolrail._core.steps.injection import injecting as injecting
    from toolrail._core.steps.isolation import attempt_in_process as attempt_in_process
    from toolrail._core.steps.locking import behind_own_thread as behind_own_thread
    from toolrail._core.steps.locking import capped as capped
    from toolrail._core.steps.locking import one_at_a_time as one_at_a_time
    from toolrail._core.steps.policies import applying as applying
    from toolrail._core.steps.policies import noting_effect as noting_effect
    from toolrail._core.steps.retries import retrying as retrying
    from toolrail._core.steps.trust import Trust as Trust

export_lazily(
    globals(),
    {
        "_core.steps.attempt": "attempting",
        "_core.steps.budget": "charging meters_of",
        "_core.steps.cache": "ResultCache",
        "_core.steps.guards": "filtering",
        "_core.steps.injection": "injecting",
        "_core.steps.isolation": "attempt_in_process",
        "_core.steps.locking": "behind_own_thread capped one_at_a_time",
        "_core.steps.policies": "applying noting_effect",
        "_core.steps.retries": "retrying",
        "_core.steps.trust": "Trust",
    },
)
