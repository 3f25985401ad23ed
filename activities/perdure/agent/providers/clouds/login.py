"""Gets a cloud's credentials by running `sign_in.py`. They pass through a pipe, and are kept in memory."""

import json
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from perdure.agent.provider import ProviderError
from perdure.agent.providers.anthropic.messages_api import HEADER_VALUE
from perdure.agent.providers.clouds import sign_in
from perdure.settings.providers import PROVIDER_PREFIXES
from perdure.workspace.sandbox.process import run_process

_SIGN_IN_SECONDS = 120


@dataclass(frozen=True)
class Login:
    key_id: str | None = field(default=None, repr=False)
    key: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    expires_at: float | None = None
    region: str | None = None
    project: str | None = None

    @property
    def secrets(self) -> list[str]:
        return [secret for secret in (self.token, self.key, self.key_id) if secret]


async def log_in(cloud: str, variables: Mapping[str, str], remedy: str) -> Login:
    """Returns the credentials that these variables lead to. Raises ProviderError."""
    others = {
        name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC_", *PROVIDER_PREFIXES))
    }
    argv, failure = [sys.executable, "-P", sign_in.__file__, cloud], f"Signing in to {cloud} failed"
    try:
        finished = await run_process(
            argv, cwd=Path("/"), env={**others, **variables}, timeout=_SIGN_IN_SECONDS, keep=100_000
        )
        found = json.loads(finished.stdout.strip().rpartition("\n")[2])
    except (OSError, ValueError):
        raise ProviderError("outage", f"{failure}: the lookup gave no answer. {remedy}", was_sent=False) from None
    if found.get("is_outage"):
        raise ProviderError("outage", f"{failure} for lack of a connection ({found['error']}).", was_sent=False)
    if "error" in found:
        raise ProviderError("credentials", f"{failure} ({found['error']}). {remedy}")
    login = Login(**found)
    if not re.fullmatch(HEADER_VALUE, "".join(login.secrets)):
        raise ProviderError(
            "credentials", f"A key for {cloud} holds a space, a line break or an odd character. Copy it again."
        )
    return login
