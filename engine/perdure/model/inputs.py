"""The inputs to a run's state machine. They are recorded in its journal, from which the run can be rebuilt."""

import msgspec

from perdure.common.values import Json
from perdure.model.calls import Outcome


class _Input(msgspec.Struct, frozen=True, tag=True):
    """The journal tags each input with its class's name. A class that is renamed must pin its old tag."""


class Began(_Input, frozen=True):
    pass


class CallReturned(_Input, frozen=True):
    number: int
    outcome: Outcome


class EffectDone(_Input, frozen=True, tag="ErrandDone"):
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


class Ignored(_Input, frozen=True):
    """A signal that the run cannot act on."""

    signal: str
    why: str


Input = Began | CallReturned | EffectDone | Pause | Unpause | Skip | Restart | Answered | Stop | Ignored
