"""Gives an execution the `Run` as the last execution left it.

On the same worker it takes over the parked object, which keeps a long run's cost in proportion to its length. Otherwise
the run is rebuilt from its journal. Temporal ends a workflow task after two minutes at most, so a rebuild has a thread
of its own, and is parked for a later attempt if it is slow.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial

from temporalio import workflow

from perdure.common.values import decode
from perdure.model.calls import Earlier
from perdure.replay.core.run import Run
from perdure.replay.workflow.guard import RecordedGuard
from perdure.replay.workflow.journal import Journal
from perdure.replay.workflow.payloads import Rollover
from perdure.replay.workflow.store_access import StoreAccess, store_access

_PARKED_SECONDS = 60
_REBUILT_SECONDS = 900  # the server retries a workflow task at least every 12 minutes
_TASK_FRACTION = 0.5  # the rest is for replaying the execution's own history

Restored = tuple[Run, RecordedGuard]


class StillRebuilding(Exception):
    """The workflow task must be retried, because the run is not ready in time for this attempt."""


@dataclass(frozen=True)
class _Key:
    execution: str
    """The execution whose end the run stands for."""
    continuations: int
    journal: tuple[object, ...]
    """A rollover that was rejected for a new result or signal has parked a run with fewer inputs."""

    @staticmethod
    def of(execution: str, state: Rollover, journal: Journal) -> "_Key":
        return _Key(execution, state.carried.continuations if state.carried else 0, journal.fingerprint())


_parked: dict[_Key, Future[Restored]] = {}


def park(state: Rollover, journal: Journal, restored: Restored) -> None:
    _parked[key := _Key.of(workflow.info().run_id, state, journal)] = future = Future[Restored]()
    future.set_result(restored)
    _expire(key, id(future), _PARKED_SECONDS)


def restore(state: Rollover, journal: Journal) -> Restored:
    """Raises StillRebuilding, or whatever a rebuild has raised."""
    info = workflow.info()
    for key in list(_parked):  # an execution replays if its rollover is rejected, and must not hold its run twice
        if key.execution == info.run_id:
            _parked.pop(key, None)
    key = _Key.of(info.continued_run_id or "", state, journal)
    if (future := _parked.get(key)) is None:
        rebuild = partial(_rebuild, state, journal, RecordedGuard(state.breaths), store_access())
        if not journal.length:
            return rebuild()
        _parked[key] = future = Future[Restored]()
        threading.Thread(target=_fulfil, args=(key, future, rebuild), name="perdure-rebuild", daemon=True).start()
    is_ready = wait([future], _TASK_FRACTION * info.task_timeout.total_seconds()).done
    if not (is_ready and (taken := _parked.pop(key, None))):
        raise StillRebuilding(f"The run is being rebuilt from its {journal.length:,} inputs, and goes on after that.")
    return taken.result()


def _rebuild(state: Rollover, journal: Journal, guard: RecordedGuard, store: StoreAccess) -> Restored:
    prepared = state.prepared
    earlier = decode(store.blob(blob), tuple[Earlier, ...]) if (blob := prepared.earlier_blob) else prepared.earlier
    run = Run(prepared.plan, earlier, guard, state.carried, store.blob)
    guard.is_rebuilding = True
    for at, message in journal.inputs(store):
        run.apply(message, at)
    guard.is_rebuilding = False
    return run, guard


def _fulfil(key: _Key, future: Future[Restored], rebuild: Callable[[], Restored]) -> None:
    try:
        future.set_result(rebuild())
    except Exception as error:
        future.set_exception(error)
    _expire(key, id(future), _REBUILT_SECONDS)


def _expire(key: _Key, future_id: int, seconds: float) -> None:
    """Drops a parked run later, since another worker may get it. The timer must not keep a run that has been taken."""

    def drop() -> None:
        if id(future := _parked.get(key)) == future_id and future and future.done():
            _parked.pop(key, None)

    if key in _parked:
        expiry = threading.Timer(seconds, drop)
        expiry.daemon = True
        expiry.start()
