"""The variables that callers have handed to the local worker. They are in its memory, and nowhere else."""

import os
from collections.abc import Mapping
from pathlib import Path

from perdure.local.state import schedule_holder
from perdure.model.plan import Plan
from perdure.settings.credentials import with_credentials_of
from perdure.settings.providers import LOGIN_FOLDER_VARIABLES


class CallerVariables:
    def __init__(self) -> None:
        self._by_holder: dict[str, Mapping[str, str]] = {}

    def take(self, holder: str, values: Mapping[str, str]) -> None:
        """`holder` is a run's id, or stands for a schedule. What it is not given again, it keeps."""
        self._by_holder[holder] = with_credentials_of(values, self._by_holder.get(holder, {})) | dict(values)

    def given_to(self, plan: Plan) -> dict[str, str]:
        for_schedule = self._by_holder.get(schedule_holder(plan.schedule), {}) if plan.schedule else {}
        return {**for_schedule, **self._by_holder.get(plan.run_id, {})}

    def all_for(self, plan: Plan) -> dict[str, str]:
        """On top of the worker's own."""
        return {**os.environ, **self.given_to(plan)}

    def for_providers(self, plan: Plan) -> dict[str, str]:
        return with_credentials_of(self.given_to(plan), os.environ)

    def logins(self, plan: Plan) -> tuple[Path, ...]:
        """The folders in which the caller is signed in to Claude Code and Codex."""
        given = self.given_to(plan)
        return tuple(Path(given[name]) for name in LOGIN_FOLDER_VARIABLES if given.get(name))

    def for_agents(self, plan: Plan) -> dict[str, str]:
        """The values of `--env`."""
        known = self.all_for(plan) if plan.options.env else {}
        return {name: known[name] for name in plan.options.env if name in known}
