"""Decides, call by call, what a resumed run reuses from the runs before it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from perdure.common.values import Json
from perdure.model.calls import CallId, Earlier, Outcome
from perdure.model.events import WhyLive
from perdure.model.options import Options

EarlierIndex = Mapping[str, tuple[int, Earlier]]
"""The earlier records by identity, each with its position."""

_SPARE_CALLS = 100


@dataclass(frozen=True)
class Reused:
    order: int
    source: CallId | None
    outcome: Outcome


@dataclass
class ReuseProgress:
    """How far a resume has got. It outlasts `continueWith` while the resume is catching up with the earlier runs."""

    occurrences: dict[str, int] = field(default_factory=dict)
    first_change: int | None = None
    first_writer: dict[str, int] = field(default_factory=dict)
    records_reached: int = 0
    new_calls: int = 0


def indexed(earlier: Sequence[Earlier]) -> EarlierIndex:
    return {record.identity: (order, record) for order, record in enumerate(earlier)}


class Reuse:
    def __init__(
        self,
        earlier: EarlierIndex,
        options: Options,
        load: Callable[[str], bytes],
        *,
        is_resumed: bool,
        progress: ReuseProgress | None = None,
    ) -> None:
        self._earlier, self._is_resumed, self._load = earlier, is_resumed, load
        self._stops_at_change = options.reuse == "prefix"
        self.progress = progress or ReuseProgress()

    @property
    def is_catching_up(self) -> bool:
        """Whether the run may yet ask for earlier records. An edited script may never reach some of them."""
        records = len(self._earlier)
        return self.progress.records_reached < records and self.progress.new_calls <= records + _SPARE_CALLS

    def identify(self, key: str) -> str:
        self.progress.occurrences[key] = occurrence = self.progress.occurrences.get(key, 0) + 1
        self.progress.records_reached += (identity := f"{key}#{occurrence}") in self._earlier
        return identity

    def note_write(self, files: str, number: int) -> None:
        """Records that a live call has settled and may have changed these files."""
        self.progress.first_writer.setdefault(files, number)

    def has_changed(self, identity: str, value: Json) -> bool:
        """Whether a call that ran again has another result than it had before."""
        outcome = self._earlier[identity][1].outcome if identity in self._earlier else None
        return outcome is not None and outcome.status == "succeeded" and outcome.whole(self._load).value != value

    def has_landed(self, key: str) -> bool:
        """Whether the next call with this key is a merge that landed in an earlier run."""
        found = self._earlier.get(f"{key}#{self.progress.occurrences.get(key, 0) + 1}")
        return found is not None and found[1].was_merged

    def decide(
        self, identity: str, number: int, reads: str | None, *, is_live: bool = False
    ) -> Reused | WhyLive | None:
        """Returns the result to reuse, the reason to run the call live, or None if the run is not a resume.

        `reads` names the files that the call depends on. `is_live` marks a call that looks at the present.
        """
        if not self._is_resumed:
            return None
        self.progress.new_calls += identity not in self._earlier
        if is_live and not (identity in self._earlier and self._earlier[identity][1].was_merged):
            return WhyLive("always", "A call of this kind is never reused.")
        decision = self._decide(identity, reads)
        if isinstance(decision, WhyLive) and self.progress.first_change is None:
            self.progress.first_change = number
        return decision

    def fired_timer(self, identity: str) -> int | None:
        """Returns the timer's position among the reused results, or None if it has to run live."""
        if identity not in self._earlier or (self._stops_at_change and self.progress.first_change is not None):
            return None
        return self._earlier[identity][0]

    def _decide(self, identity: str, reads: str | None) -> Reused | WhyLive:
        if identity not in self._earlier:
            return WhyLive("new", "It is new or edited: the earlier run made no equal call.")
        order, record = self._earlier[identity]
        if self._stops_at_change and self.progress.first_change is not None:
            return WhyLive(
                "after_change", f"It comes after call {self.progress.first_change}, the first that was not reused."
            )
        if reads in self.progress.first_writer:
            return WhyLive(
                "after_write", f"Call {self.progress.first_writer[reads]} ran live and may have changed files."
            )
        if record.outcome and record.outcome.status == "succeeded":
            return Reused(order, record.source, record.outcome)
        if record.is_unfinished:
            return WhyLive("unfinished", "It had not finished, and goes on from where it was.", record.source)
        if record.outcome and record.outcome.failure:
            return WhyLive("failed", f"It failed before: {record.outcome.failure.code}.")
        return WhyLive("skipped", "It was skipped before.")
