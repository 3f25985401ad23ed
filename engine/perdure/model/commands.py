"""The inputs that a run takes, and the commands that it gives."""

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
    """Answered with a LoadedChild."""

    activity: ClassVar[str] = names.LOAD_CHILD
    run_key: str
    reference: Reference


@dataclass(frozen=True)
class LoadedChild:
    script: Script | None = None
    error: JsonObject | None = None


@dataclass(frozen=True)
class CheckValue:
    """Answered with the faults in words, or None."""

    activity: ClassVar[str] = names.CHECK_VALUE
    name: str
    schema: Json
    value: Json


@dataclass(frozen=True)
class RevokeCalls:
    """Answered with an Outcome for each, once they have stopped."""

    activity: ClassVar[str] = names.REVOKE
    run_key: str
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class YieldTask:
    """Answered after a trip to the server, so that no workflow task grows too long."""


@dataclass(frozen=True)
class CheckQuestion:
    """Answered with {fault}, or with {sample} if the schema is valid and the default fits it."""

    activity: ClassVar[str] = names.CHECK_QUESTION
    schema: Json
    default: tuple[Json, ...]


@dataclass(frozen=True)
class ListMerged:
    """Answered with {value}, the keys on the run's branch, or with {fault}."""

    activity: ClassVar[str] = names.LIST_MERGED
    run_key: str


@dataclass(frozen=True)
class ArchiveTrees:
    """Answered with TreesPutAway."""

    activity: ClassVar[str] = names.ARCHIVE_TREES
    run_key: str


@dataclass(frozen=True)
class ArchivedTrees:
    kept: tuple[KeptTree, ...] = ()
    warnings: tuple[str, ...] = ()
    bundle: str | None = None


Effect = Sleep | LoadChild | CheckValue | RevokeCalls | YieldTask | CheckQuestion | ListMerged | ArchiveTrees


@dataclass(frozen=True)
class StartEffect:
    """Work that is not a call. It is answered with ErrandDone."""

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
    """Events on their way to the store. Writing one twice does no harm."""

    run_key: str
    events: tuple[Event, ...]
    controls: Controls
