"""The keys and variables that callers pass to the local worker. They are kept in memory only.

The supervisor and the worker each keep a copy, and apply the same messages to it, so that a new worker can be given all
that the last one had.
"""

import os
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from perdure.common.values import JsonObject
from perdure.model.plan import Plan
from perdure.settings.credentials import with_credentials_of
from perdure.settings.providers import LOGIN_FOLDER_VARIABLES

SCHEDULE_PREFIX = "schedule "


def schedule_holder(name: str) -> str:
    """Returns the holder name, used in place of a run's id, for variables that all of a schedule's runs receive."""
    return SCHEDULE_PREFIX + name


@dataclass(frozen=True)
class Held:
    values: Mapping[str, str]
    receipt: str | None
    """The id of the latest message that added to the values."""
    since: float


class CallerVariables:
    def __init__(self) -> None:
        self.by_holder: dict[str, Held] = {}
        """The variables of each holder, which is a run's id or the result of `schedule_holder`."""

    def apply(self, message: JsonObject) -> None:
        """Applies a message that adds variables to a holder, or one that removes all except those in `keep`."""
        if "env" in message:
            before = self._values(message["run_id"])
            values = with_credentials_of(message["env"], before) | message["env"]
            self.by_holder[message["run_id"]] = Held(values, message.get("id"), time.monotonic())
        elif (held := self.by_holder.get(message.get("forget", ""))) and held.receipt == message["receipt"]:
            if kept := {name: value for name, value in held.values.items() if name in message["keep"]}:
                self.by_holder[message["forget"]] = replace(held, values=kept)
            else:
                del self.by_holder[message["forget"]]

    def as_messages(self) -> list[JsonObject]:
        return [{"run_id": holder, "env": held.values, "id": held.receipt} for holder, held in self.by_holder.items()]

    def given_to(self, plan: Plan) -> dict[str, str]:
        for_schedule = self._values(schedule_holder(plan.schedule)) if plan.schedule else {}
        return {**for_schedule, **self._values(plan.run_id)}

    def all_for(self, plan: Plan) -> dict[str, str]:
        """Returns the caller's variables on top of the worker's own."""
        return {**os.environ, **self.given_to(plan)}

    def for_providers(self, plan: Plan) -> dict[str, str]:
        return with_credentials_of(self.given_to(plan), os.environ)

    def logins(self, plan: Plan) -> tuple[Path, ...]:
        """Returns the folders in which the caller is signed in to providers."""
        given = self.given_to(plan)
        return tuple(Path(given[name]) for name in LOGIN_FOLDER_VARIABLES if given.get(name))

    def named(self, plan: Plan, names: Collection[str]) -> dict[str, str]:
        """Returns the values of the variables that a grant names."""
        known = self.all_for(plan) if names else {}
        return {name: known[name] for name in names if name in known}

    def _values(self, holder: str) -> Mapping[str, str]:
        return held.values if (held := self.by_holder.get(holder)) else {}
