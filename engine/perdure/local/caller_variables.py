"""The keys and variables that callers pass to the local worker. They are kept in memory only.

The supervisor and the worker each keep a copy, and apply the same messages to it, so that a new worker can be given all
that the last one had.
"""

import os
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from perdure.common.values import JsonObject
from perdure.model.plan import Plan
from perdure.planning.checks import providers_of
from perdure.settings.credentials import cloud_variables, with_credentials_of
from perdure.settings.providers import CLOUDS, LOGIN_FOLDER_VARIABLES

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
    clouds: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Each cloud's variables. They are kept apart from `values`, where `--env` may put the same names."""


class CallerVariables:
    def __init__(self) -> None:
        self.by_holder: dict[str, Held] = {}
        """The variables of each holder, which is a run's id or the result of `schedule_holder`."""
        self._own_clouds = cloud_variables(os.environ)

    def apply(self, message: JsonObject) -> None:
        """Applies a message that adds variables to a holder, or one that removes all except those in `keep`."""
        if "env" in message:
            before = self._values(message["run_id"])
            values = with_credentials_of(message["env"], before) | message["env"]
            clouds = {**self._clouds(message["run_id"]), **message.get("clouds", {})}
            self.by_holder[message["run_id"]] = Held(values, message.get("id"), time.monotonic(), clouds)
        elif (held := self.by_holder.get(message.get("forget", ""))) and held.receipt == message["receipt"]:
            if kept := {name: value for name, value in held.values.items() if name in message["keep"]}:
                self.by_holder[message["forget"]] = replace(held, values=kept, clouds={})
            else:
                del self.by_holder[message["forget"]]

    def as_messages(self) -> list[JsonObject]:
        return [
            {"run_id": holder, "env": held.values, "clouds": held.clouds, "id": held.receipt}
            for holder, held in self.by_holder.items()
        ]

    def given_to(self, plan: Plan) -> dict[str, str]:
        for_schedule = self._values(schedule_holder(plan.schedule)) if plan.schedule else {}
        return {**for_schedule, **self._values(plan.run_id)}

    def all_for(self, plan: Plan) -> dict[str, str]:
        """Returns the caller's variables on top of the worker's own."""
        return {**os.environ, **self.given_to(plan)}

    def for_providers(self, plan: Plan) -> dict[str, str]:
        return with_credentials_of(self.given_to(plan), os.environ)

    def for_cloud(self, plan: Plan, cloud: str) -> Mapping[str, str]:
        """Returns the caller's variables or else the worker's. A mixture could send a key to the wrong endpoint."""
        return next((each[cloud] for each in self._cloud_sources(plan) if cloud in each), {})

    def logins(self, plan: Plan) -> tuple[Path, ...]:
        """Returns the folders and files with which the caller signs in to providers, or the worker to a cloud."""
        given, sources = self.given_to(plan), self._cloud_sources(plan)
        paths = [given.get(name) for name in LOGIN_FOLDER_VARIABLES]
        for cloud, info in CLOUDS.items():
            if not any(cloud in each for each in sources):
                continue
            # A variable that is granted is of no use without its file. Agents see the file too, if anything does.
            is_used = cloud in providers_of(plan.script, plan.options)
            granted = {*plan.options.env, *(() if is_used else plan.options.trusted_env)}
            theirs = self.for_cloud(plan, cloud)
            shown = {theirs.get(name) for name in granted}
            named = [each.get(cloud, {}).get(name) for each in sources for name in info.login_folder_variables]
            paths += [path for path in named if path not in shown]
        real = dict.fromkeys(Path(os.path.realpath(path)) for path in paths if path)
        return tuple(path for path in real if os.path.isfile(path) or os.path.isdir(path))  # not /dev/null

    def named(self, plan: Plan, names: Collection[str]) -> dict[str, str]:
        """Returns the values of the variables that a grant names."""
        known = self.all_for(plan) if names else {}
        return {name: known[name] for name in names if name in known}

    def _cloud_sources(self, plan: Plan) -> list[Mapping[str, Mapping[str, str]]]:
        holders = plan.run_id, *([schedule_holder(plan.schedule)] if plan.schedule else [])
        return [*map(self._clouds, holders), self._own_clouds]

    def _clouds(self, holder: str) -> Mapping[str, Mapping[str, str]]:
        return held.clouds if (held := self.by_holder.get(holder)) else {}

    def _values(self, holder: str) -> Mapping[str, str]:
        return held.values if (held := self.by_holder.get(holder)) else {}
