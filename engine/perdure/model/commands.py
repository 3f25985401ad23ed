"""The commands that a run issues to its driver, and the results that come back."""

from dataclasses import dataclass
from typing import ClassVar

from perdure.common.values import Json, JsonObject
from perdure.model import names
from perdure.model.calls import Call, Controls
from perdure.model.events import Event
from perdure.model.summary import KeptTree
from perdure.script.parsed import Reference, Script


@dataclass(frozen=True)
class Sleep:
    until: float


@dataclass(frozen=True)
class LoadChild:
    """Loads a child script. The result is a LoadedChild."""

    activity: ClassVar[str] = names.LOAD_CHILD
    run_key: str
    reference: Reference


@dataclass(frozen=True)
class LoadedChild:
    script: Script | None = None
    error: JsonObject | None = None


@dataclass(frozen=True)
class CheckValue:
    """Validates a value against a schema. The result describes the errors, or is None if the value is valid."""

    activity: ClassVar[str] = names.CHECK_VALUE
    name: str
    schema: Json
    value: Json


@dataclass(frozen=True)
class RevokeCalls:
    """Stops calls, and waits until they have stopped. The result is an Outcome for each."""

    activity: ClassVar[str] = names.REVOKE
    run_key: str
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class YieldTask:
    """Makes a round trip to the server, so that no workflow task runs too long."""


@dataclass(frozen=True)
class CheckQuestion:
    """Validates a question's schema and default. The result is {sample} if both are valid, and {fault} otherwise."""

    activity: ClassVar[str] = names.CHECK_QUESTION
    schema: Json
    default: tuple[Json, ...]


@dataclass(frozen=True)
class ListMerged:
    """Lists the keys that are merged into the run's branch. The result is {value} with the keys, or {fault}."""

    activity: ClassVar[str] = names.LIST_MERGED
    run_key: str


@dataclass(frozen=True)
class ListUnitCommits:
    """Like ListMerged, but each key comes with its commit and its changed files."""

    activity: ClassVar[str] = names.LIST_UNIT_COMMITS
    run_key: str


@dataclass(frozen=True)
class DropUnits:
    """Takes the commits of some keys off the run's branch. The result is {value} with the keys, or {fault, code}."""

    activity: ClassVar[str] = names.DROP_UNITS
    run_key: str
    keys: tuple[str, ...]


@dataclass(frozen=True)
class ListCommits:
    """Lists the commits that the run's branch adds to an upstream, and their copies. The result is {value} or {fault}."""

    activity: ClassVar[str] = names.LIST_COMMITS
    run_key: str
    upstream: str


@dataclass(frozen=True)
class AboutMigration:
    """Reads the description of the branch's migration, after replacing it if JSON is given. The result is {value}."""

    activity: ClassVar[str] = names.ABOUT_MIGRATION
    run_key: str
    value_json: str | None


@dataclass(frozen=True)
class DiscardTrees:
    """Releases scratch worktrees, by their names. The result is {} or {fault}."""

    activity: ClassVar[str] = names.DISCARD_TREES
    run_key: str
    trees: tuple[str, ...]


@dataclass(frozen=True)
class ArchiveTrees:
    """Archives the run's worktrees. The result is an ArchivedTrees."""

    activity: ClassVar[str] = names.ARCHIVE_TREES
    run_key: str


@dataclass(frozen=True)
class ArchivedTrees:
    kept: tuple[KeptTree, ...] = ()
    warnings: tuple[str, ...] = ()
    bundle: str | None = None
    lost: tuple[str, ...] = ()
    """Messages about merges of the run that could not be put on its branch."""
    units: tuple[str, ...] | None = None
    """The keys that are on the branch, if that is known."""


BranchEffect = ListMerged | ListUnitCommits | DropUnits | ListCommits | AboutMigration | DiscardTrees
Effect = Sleep | LoadChild | CheckValue | RevokeCalls | YieldTask | CheckQuestion | BranchEffect | ArchiveTrees


@dataclass(frozen=True)
class StartEffect:
    """Starts work that is not a call. Its result comes back as an EffectDone input."""

    id: int
    effect: Effect


@dataclass(frozen=True)
class CancelEffect:
    id: int


@dataclass(frozen=True)
class CancelCall:
    number: int


Command = Call | StartEffect | CancelEffect | CancelCall


@dataclass(frozen=True)
class EventBatch:
    """A batch of events to be stored. Writing a batch twice is harmless."""

    run_key: str
    events: tuple[Event, ...]
    controls: Controls
