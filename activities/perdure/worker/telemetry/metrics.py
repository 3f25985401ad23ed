"""perdure's own metrics. They go wherever the runtime of the worker's Temporal client sends the SDK's."""

import asyncio
from collections import Counter
from typing import get_args

import structlog
from temporalio.client import Client
from temporalio.common import MetricMeter
from temporalio.runtime import Runtime

from perdure.common.text import printable
from perdure.model.calls import Usage
from perdure.model.summary import ENDED, Status
from perdure.replay.core.summary_fold import SummaryFold
from perdure.store import events, runs
from perdure.store.database import Store
from perdure.store.spending import spent_by

_MOST_MODELS, _LONGEST_MODEL = 50, 100  # a script can name any model, and each name is a time series
_COUNT_SECONDS = 5.0

log = structlog.get_logger()


class Metrics:
    def __init__(self, meter: MetricMeter = MetricMeter.noop, namespace: str = "") -> None:
        self._is_on, self._namespace = meter is not MetricMeter.noop, namespace
        meter = meter.with_additional_attributes({"namespace": namespace})
        self._tokens = meter.create_counter("perdure_tokens", "Tokens in requests that were answered")
        self._cost = meter.create_counter("perdure_cost_nanodollars", "Cost, in billionths of a dollar")
        self._requests = meter.create_counter("perdure_requests", "Requests to models")
        self._retries = meter.create_counter("perdure_retries", "Requests that failed and are to be made again")
        self._lost = meter.create_counter("perdure_lost_requests", "Requests whose reply never fully arrived")
        self._ended = meter.create_counter("perdure_runs_ended", "Runs that this worker has closed")
        self._open = meter.create_gauge("perdure_runs_open", "Open runs, on all workers")
        self._models: set[str] = set()
        for status in ENDED:  # a rate misses the first step of a counter that does not begin at 0
            self._ended.add(0, {"status": status})

    @classmethod
    def of(cls, client: Client) -> "Metrics":
        return cls((client.service_client.config.runtime or Runtime.default()).metric_meter, client.namespace)

    def spent(self, model: str, usage: Usage) -> None:
        if not (self._is_on and usage != Usage()):
            return
        model = printable(model[:_LONGEST_MODEL])
        if len(self._models) < _MOST_MODELS:
            self._models.add(model)
        labels = {"model": model if model in self._models else "other"}
        for kind in ("input", "output", "cache_read", "cache_write"):
            self._tokens.add(getattr(usage, f"{kind}_tokens"), {**labels, "kind": kind})
        self._cost.add(spent_by(usage).cost, labels)
        self._requests.add(usage.requests, labels)
        self._retries.add(usage.retries, labels)
        self._lost.add(usage.lost_requests, labels)

    def run_ended(self, status: Status) -> None:
        self._ended.add(1, {"status": status})

    async def keep_counting_runs(self, store: Store) -> None:
        folds: dict[str, SummaryFold] = {}
        while self._is_on:
            try:
                folds = await self._caught_up(store, folds)
            except Exception:  # a gauge must not stop the worker
                log.exception("metrics.failed")
            else:
                counts = Counter(fold.summary().status for fold in folds.values())
                for status in set(get_args(Status)) - ENDED:
                    self._open.set(counts[status], {"status": status})
            await asyncio.sleep(_COUNT_SECONDS)

    async def _caught_up(self, store: Store, before: dict[str, SummaryFold]) -> dict[str, SummaryFold]:
        """Returns the folds of this namespace's open runs. Only their events tell whether they wait for an answer."""
        folds = {}
        for row in await store.read(runs.unended):
            if row.location is None or row.location.namespace == self._namespace:
                folds[row.key] = fold = before.get(row.key) or await store.read(events.fold, row.key)
                for event in await store.read(events.after, row.key, fold.seq):
                    fold.add(event)
        return folds
