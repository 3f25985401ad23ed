"""Decides, call by call, what a resumed run reuses from the runs before it."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from perdure.common.values import Json
from perdure.model.calls import CallId, Earlier, Outcome
from perdure.model.events import WhyLive
from perdure.model.options import Options


@dataclass(frozen=True)
class Reused:
    order: int
    source: CallId | None
    outcome: Outcome


@dataclass(frozen=True)
class ReuseProgress:
    """How far a resume had got when it last called `continueWith`."""

    asked: list[int]
    """How often it had asked for each key of the earlier runs, in the order in which the keys first occur there."""
    first_change: int | None
    first_writer: dict[str, int]


def key_of(identity: str) -> str:
    return identity.rpartition("#")[0]


def left_after(earlier: Sequence[Earlier], asked: Mapping[str, int]) -> list[Earlier]:
    """Drops the first records of each key that has been asked for, and numbers the others from 1 again."""
    occurrences, renamed = Counter[str](), {}
    for record in sorted(earlier, key=lambda each: int(each.identity.rpartition("#")[2])):
        occurrences[key := key_of(record.identity)] += 1
        if (occurrence := occurrences[key] - asked.get(key, 0)) > 0:
            renamed[record.identity] = f"{key}#{occurrence}"
    return [replace(each, identity=renamed[each.identity]) for each in earlier if each.identity in renamed]


class Reuse:
    def __init__(
        self,
        earlier: Sequence[Earlier],
        options: Options,
        load: Callable[[str], bytes],
        *,
        is_resumed: bool,
        progress: ReuseProgress | None = None,
    ) -> None:
        self._asked_before = dict.fromkeys((key_of(record.identity) for record in earlier), 0)
        if progress:
            self._asked_before = dict(zip(self._asked_before, progress.asked, strict=True))
            earlier = left_after(earlier, self._asked_before)
        self._earlier = {record.identity: (order, record) for order, record in enumerate(earlier)}
        self._is_resumed, self._load = is_resumed, load
        self._stops_at_change = options.reuse == "prefix"
        self._occurrences: Counter[str] = Counter()
        self._first_change = progress.first_change if progress else None
        self._first_writer = dict(progress.first_writer) if progress else {}

    def progress(self) -> ReuseProgress | None:
        """Returns None once every earlier record has been asked for."""
        if all(int(identity.rpartition("#")[2]) <= self._occurrences[key_of(identity)] for identity in self._earlier):
            return None
        asked = [count + self._occurrences[key] for key, count in self._asked_before.items()]
        return ReuseProgress(asked, self._first_change, self._first_writer)

    def identify(self, key: str) -> str:
        self._occurrences[key] += 1
        return f"{key}#{self._occurrences[key]}"

    def note_write(self, files: str, number: int) -> None:
        """Records that a live call has settled and may have changed these files."""
        self._first_writer.setdefault(files, number)

    def has_changed(self, identity: str, value: Json) -> bool:
        """Whether a call that ran again has another result than it had before."""
        outcome = self._earlier[identity][1].outcome if identity in self._earlier else None
        return outcome is not None and outcome.status == "succeeded" and outcome.whole(self._load).value != value

    def has_landed(self, key: str) -> bool:
        """Whether the next call with this key is a merge that landed in an earlier run."""
        found = self._earlier.get(f"{key}#{self._occurrences[key] + 1}")
        return found is not None and found[1].was_merged

    def decide(
        self, identity: str, number: int, reads: str | None, *, is_live: bool = False
    ) -> Reused | WhyLive | None:
        """Returns the result to reuse, the reason to run the call live, or None if the run is not a resume.

        `reads` names the files that the call depends on. `is_live` marks a call that looks at the present.
        """
        if not self._is_resumed:
            return None
        if is_live and not (identity in self._earlier and self._earlier[identity][1].was_merged):
            return WhyLive("always", "A call of this kind is never reused.")
        decision = self._decide(identity, reads)
        if isinstance(decision, WhyLive) and self._first_change is None:
            self._first_change = number
        return decision

    def fired_timer(self, identity: str) -> int | None:
        """Returns the timer's position among the reused results, or None if it has to run live."""
        if identity not in self._earlier or (self._stops_at_change and self._first_change is not None):
            return None
        return self._earlier[identity][0]

    def _decide(self, identity: str, reads: str | None) -> Reused | WhyLive:
        if identity not in self._earlier:
            return WhyLive("new", "It is new or edited: the earlier run made no equal call.")
        order, record = self._earlier[identity]
        if self._stops_at_change and self._first_change is not None:
            return WhyLive("after_change", f"It comes after call {self._first_change}, the first that was not reused.")
        if reads in self._first_writer:
            return WhyLive("after_write", f"Call {self._first_writer[reads]} ran live and may have changed files.")
        if record.outcome and record.outcome.status == "succeeded":
            return Reused(order, record.source, record.outcome)
        if record.is_unfinished:
            return WhyLive("unfinished", "It had not finished, and goes on from where it was.", record.source)
        if record.outcome and record.outcome.failure:
            return WhyLive("failed", f"It failed before: {record.outcome.failure.code}.")
        return WhyLive("skipped", "It was skipped before.")
