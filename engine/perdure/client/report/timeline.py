"""Lays out calls on a time axis: a row for each call in a small run, and lanes for each phase in a large one."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from perdure.views.roster import CallInfo
from perdure.views.wording import NO_PHASE, duration

_MOST_ROWS, _MOST_TRACKS = 40, 100
_MOST_SINGLE_BARS = 5000
_THINNEST = 0.15
_STEPS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, *(60 * n for n in (1, 2, 5, 10, 20, 30, 60, 120, 240, 720, 1440, 2880)))
_MOST_TICKS = 8


@dataclass
class Bar:
    left: float
    right: float
    """The right edge. Both edges are percentages of the run's length."""
    status: str
    title: str
    lane: int = 0


@dataclass(frozen=True)
class Track:
    phase: str
    label: str | None
    """The call's label, or None for a track that holds the whole phase."""
    calls: int
    lanes: int
    bars: list[Bar]


@dataclass(frozen=True)
class Timeline:
    tracks: list[Track]
    ticks: list[tuple[float, str]]
    phases_left_out: int


def timeline(calls: Sequence[CallInfo], start: float, end: float) -> Timeline:
    length = max(end - start, 0.001)

    def bar(call: CallInfo, begin: float, finish: float | None, status: str) -> Bar:
        queued, worked = map(duration, call.seconds_at(end))
        left = min(max(100 * (begin - start) / length, 0), 100 - _THINNEST)
        title = f"#{call.call} {call.label[:100]}: {call.problem or call.status}; queued {queued}, worked {worked}"
        return Bar(left, min(100 * ((finish or end) - start) / length, 100), status, title)

    def work(call: CallInfo) -> list[Bar]:
        if call.started_at is None and call.kind != "ask" and not (call.reused or call.failure):
            return []
        return [bar(call, call.started_at or call.queued_at, call.ended_at, call.standing)]

    phases = defaultdict(list)
    for call in calls:
        phases[call.phase or NO_PHASE].append(call)
    tracks = []
    for phase, members in [*phases.items()][:_MOST_TRACKS]:
        if len(calls) <= _MOST_ROWS:
            for call in members:
                wait = bar(call, call.queued_at, call.started_at or call.ended_at, "queued")
                tracks.append(Track(phase, f"#{call.call} {call.label}", 1, 1, _visible([wait, *work(call)])))
        else:
            bars = _in_lanes([each for call in members for each in work(call)], merge=len(calls) > _MOST_SINGLE_BARS)
            tracks.append(
                Track(phase, None, len(members), 1 + max((each.lane for each in bars), default=0), _visible(bars))
            )
    step = next((step for step in _STEPS if length / step < _MOST_TICKS), length / _MOST_TICKS)
    ticks = [(100 * n * step / length, duration(n * step)) for n in range(int(0.96 * length / step) + 1)]
    return Timeline(tracks, ticks, max(len(phases) - _MOST_TRACKS, 0))


def _in_lanes(bars: list[Bar], *, merge: bool) -> list[Bar]:
    """Assigns bars to lanes. With `merge`, bars too close to tell apart become one, which bounds the page's size."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    last: dict[tuple[int, str], Bar] = {}
    drawn = []
    for bar in sorted(bars, key=lambda bar: bar.left):
        while busy and busy[0][0] <= bar.left:
            heapq.heappush(free, heapq.heappop(busy)[1])
        bar.lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (bar.right, bar.lane))
        before = last.get((bar.lane, bar.status))
        if merge and before and bar.left - before.right < _THINNEST:
            before.right, before.title = bar.right, f"Several calls: {bar.status}"
        else:
            last[bar.lane, bar.status] = bar
            drawn.append(bar)
    return drawn


def _visible(bars: list[Bar]) -> list[Bar]:
    """Widens the bars that are too thin to see, and sorts problems and failures last so that they are drawn on top."""
    for bar in bars:
        bar.right = max(bar.right, bar.left + _THINNEST)
    return sorted(bars, key=lambda bar: (bar.status == "failed", bar.status == "problem"))
