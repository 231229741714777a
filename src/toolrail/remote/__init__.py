"""Runs the tools that are marked `remote=True` on Celery workers.

Celery carries only the id of a call to a worker. The call itself, its claim and its answer go through
Redis (`_channel`), so a message that is delivered twice, or late, runs nothing.
"""

from toolrail._data.extras import needs_extra

with needs_extra("celery"):
    from toolrail.remote._client import CeleryRemote
    from toolrail.remote._worker import attach_worker, run_worker

__all__ = ["CeleryRemote", "attach_worker", "run_worker"]
