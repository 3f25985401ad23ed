"""The inputs that a run takes, and the commands that it gives."""

from dataclasses import dataclass

import msgspec

from perdure.common.values import Json, JsonObject
from perdure.run.calls import Call, Controls, Outcome
from perdure.run.summary import KeptTree
from perdure.script.model import Reference, Script


class _Input(msgspec.Struct, frozen=True, tag=True):
    """Class names are recorded in the journal, so they never change."""


class Began(_Input, frozen=True):
    pass


class CallReturned(_Input, frozen=True):
    number: int
    outcome: Outcome


class ErrandDone(_Input, frozen=True):
    id: int
    result: Json = None


class Pause(_Input, frozen=True):
    pass


class Unpause(_Input, frozen=True):
    max_cost: float | None = None


class Skip(_Input, frozen=True):
    number: int


class Restart(_Input, frozen=True):
    number: int


class Answered(_Input, frozen=True):
    number: int
    value: Json


class Stop(_Input, frozen=True):
    pass


Input = Began | CallReturned | ErrandDone | Pause | Unpause | Skip | Restart | Answered | Stop


@dataclass(frozen=True)
class Sleep:
    until: float


@dataclass(frozen=True)
class LoadChild:
    """Answered with a LoadedChild."""

    run_key: str
    reference: Reference


@dataclass(frozen=True)
class LoadedChild:
    script: Script | None = None
    error: JsonObject | None = None


@dataclass(frozen=True)
class CheckValue:
    """Answered with the faults in words, or None."""

    name: str
    schema: Json
    value: Json


@dataclass(frozen=True)
class RevokeCalls:
    """Answered with an Outcome for each, once they have stopped."""

    run_key: str
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class Breathe:
    """Answered after a trip to the server, so that no workflow task grows too long."""


@dataclass(frozen=True)
class VetQuestion:
    """Answered with {fault}, or with {sample} if the schema is valid and the default fits it."""

    schema: Json
    default: tuple[Json, ...]


@dataclass(frozen=True)
class ListMerged:
    """Answered with {value}, the keys on the run's branch, or with {fault}."""

    run_key: str


@dataclass(frozen=True)
class PutTreesAway:
    """Answered with TreesPutAway."""

    run_key: str


@dataclass(frozen=True)
class TreesPutAway:
    kept: tuple[KeptTree, ...] = ()
    warnings: tuple[str, ...] = ()
    bundle: str | None = None


Chore = Sleep | LoadChild | CheckValue | RevokeCalls | Breathe | VetQuestion | ListMerged | PutTreesAway


@dataclass(frozen=True)
class Errand:
    """Work that is not a call. It is answered with ErrandDone."""

    id: int
    chore: Chore


@dataclass(frozen=True)
class DropErrand:
    id: int


@dataclass(frozen=True)
class DropCall:
    number: int


Command = Call | Errand | DropErrand | DropCall


@dataclass(frozen=True)
class EventBatch:
    """Events on their way to the store. Writing one twice does no harm."""

    run_key: str
    events: tuple[JsonObject, ...]
    controls: Controls
