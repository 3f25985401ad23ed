"""Loads the user's settings. Environment variables override config.toml, and flags override both."""

import base64
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated

import msgspec

from perdure.common.errors import Refused, refusing_as
from perdure.common.quantities import seconds_in
from perdure.common.text import read_text, suggestion
from perdure.common.values import JsonObject, from_plain
from perdure.model.names import TASK_QUEUE
from perdure.model.options import MAX_COST
from perdure.model.plan import Plan
from perdure.model.project import ProjectSettings
from perdure.settings.home import Home

SMALLEST_CONTEXT = 2048
_MAX_BYTES = 1 << 20
NOTIFY_SECRET = "PERDURE_NOTIFY_SECRET"
CODEC_TOKEN = "PERDURE_CODEC_TOKEN"
CODEC_REMEDY = "Name the workers' codec in PERDURE_PAYLOAD_CODEC or the setting payload_codec, like my_codecs:Encrypt."
_VARIABLES = {
    "store": "PERDURE_STORE",
    "model": "PERDURE_MODEL",
    "ui_url": "PERDURE_UI_URL",
    "drain": "PERDURE_DRAIN",
    "payload_codec": "PERDURE_PAYLOAD_CODEC",
    "store_retention": "PERDURE_STORE_RETENTION",
    "task_queue": "PERDURE_TASK_QUEUE",
    "notify_secret": NOTIFY_SECRET,
    "codec_token": CODEC_TOKEN,
}


@dataclass(frozen=True)
class Price:
    """A model's prices, in dollars per million tokens."""

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None


@dataclass(frozen=True)
class Limits:
    """A model's limits in tokens, where they are known."""

    context: Annotated[int, msgspec.Meta(ge=SMALLEST_CONTEXT)] | None = None
    output: Annotated[int, msgspec.Meta(ge=1)] | None = None


@dataclass(frozen=True)
class Config:
    store: str | None = None
    model: str | None = None
    aliases: dict[str, str] = field(default_factory=dict)
    prices: dict[str, Price] = field(default_factory=dict)
    api_key_command: str | None = None
    web_tools: bool = True
    """Whether to offer web search and fetch. An account or gateway without them refuses a request that offers them."""
    retention: str = "30d"
    """How long the local Temporal server keeps a run that has ended. The store has `store_retention`."""
    max_active_runs: Annotated[int, msgspec.Meta(ge=1)] | None = None
    history_events: Annotated[int, msgspec.Meta(ge=50, le=30_000)] = Plan.history_events
    drain: str = "60s"
    """How long a worker that is told to stop waits for the turns in progress."""
    ui_url: str | None = None
    """The URL of an existing Temporal server's UI, which is used in links."""
    notify_secret: str | None = field(default=None, repr=False)
    max_cost: Annotated[float, msgspec.Meta(ge=0, le=MAX_COST)] | None = None
    """The ceiling of a run that names none."""
    limits: dict[str, Limits] = field(default_factory=dict)
    project_settings: ProjectSettings = "permissions"
    store_retention: str | None = None
    """How long the store keeps a run that has ended. By default it does so permanently."""
    task_queue: str = TASK_QUEUE
    payload_codec: str | None = None
    """The codec of everything that is sent to Temporal, as module:name."""
    codec_endpoint: bool | None = None
    """Whether the local UI has a codec endpoint. By default it has, unless that would undo `payload_codec`."""
    codec_token: str | None = field(default=None, repr=False)
    max_script_cpu: str = "3m"
    """The CPU time that a script may use between two calls of `continueWith`."""
    max_script_results_mib: Annotated[int, msgspec.Meta(ge=1)] = 2048
    """The large results that a script may read between two calls of `continueWith`."""

    @property
    def has_codec_endpoint(self) -> bool:
        return self.payload_codec is None if self.codec_endpoint is None else self.codec_endpoint

    def required_codec_token(self) -> str:
        if not re.fullmatch(r"[\w-]{32,200}", self.codec_token or "", re.A):
            raise Refused(
                f"The codec endpoint needs a token of 32 to 200 letters, digits and dashes in {CODEC_TOKEN}. "
                "Make one with: openssl rand -hex 24",
                code="invalid_config",
            )
        return str(self.codec_token)

    @property
    def store_retention_seconds(self) -> float | None:
        return None if self.store_retention is None else seconds_in("store_retention", self.store_retention)

    @property
    def drain_seconds(self) -> float:
        return seconds_in("drain", self.drain)

    def store_url(self, home: Home) -> str:
        return self.store or f"sqlite:///{home.store_file}"


@refusing_as("invalid_config")
def load_config(home: Home, environment: Mapping[str, str] = os.environ) -> Config:
    path = home.config_file
    try:
        settings = tomllib.loads(read_text(path, max_bytes=_MAX_BYTES)) if os.path.lexists(path) else {}
        _check_names(settings, path)
        config = from_plain(settings, Config)
    except (ValueError, msgspec.ValidationError) as error:
        raise Refused(f"{path} is not valid: {error}. Fix it.") from None
    except RecursionError:
        raise Refused(f"{path} is nested too deeply to be read. Fix it.") from None
    if seconds_in(f"retention in {path}", config.retention) < 3600:
        raise Refused(f"retention in {path} is under an hour, which Temporal refuses. Write it like 30d.")
    for model, price in config.prices.items():
        if not all(
            0 <= (amount or 0) < 1e6 for amount in (price.input, price.output, price.cache_read, price.cache_write)
        ):
            raise Refused(f"The price of {model} in {path} is out of range. Give dollars for a million tokens.")
    given = {name: environment[variable] for name, variable in _VARIABLES.items() if environment.get(variable)}
    config = replace(config, **given)  # type: ignore[arg-type]
    seconds_in("PERDURE_DRAIN" if "drain" in given else f"drain in {path}", config.drain)
    if seconds_in(f"max_script_cpu in {path}", config.max_script_cpu) < 1:
        raise Refused(f"max_script_cpu in {path} is under a second. Write it like 3m.")
    if (kept := config.store_retention_seconds) is not None and kept < 3600:
        raise Refused("store_retention is under an hour. Write it like 90d, or leave it out to keep every run.")
    if config.payload_codec is not None and not re.fullmatch(r"[\w.]+:[\w.]+", config.payload_codec):
        message = f"payload_codec is {config.payload_codec!r}. Write it as module:name, like my_codecs:Encrypt."
        raise Refused(message, code="invalid_config")
    signing_key(config.notify_secret or "")
    check_task_queue("PERDURE_TASK_QUEUE" if "task_queue" in given else f"task_queue in {path}", config.task_queue)
    return config


def check_task_queue(what: str, name: str) -> None:
    """An at sign is refused, since it marks the queue of one home."""
    if not re.fullmatch(r"\w[\w.:/-]{0,199}", name, re.A):
        raise Refused(f"{what} is {name[:220]!r}. Name a task queue with up to 200 letters, digits, dots and dashes.")


def _check_names(settings: JsonObject, path: Path) -> None:
    """Raises Refused for an unknown or misplaced setting.

    A line that is appended to the file lands in its last table, where it would otherwise be ignored.
    """
    known = [field.name for field in fields(Config)]
    for name in settings.keys() - set(known):
        raise Refused(f"{path} has no setting {name!r}. {suggestion(name, known)}")
    tables: list[tuple[str, object, list[str] | None]] = [("aliases", settings.get("aliases"), None)]
    for heading, kind in (("prices", Price), ("limits", Limits)):
        by_model = settings[heading] if isinstance(settings.get(heading), dict) else {}
        tables += [(f"{heading}.{model}", by_model[model], [f.name for f in fields(kind)]) for model in by_model]
    for title, table, own in tables:
        for name, value in table.items() if isinstance(table, dict) else ():
            if name in known:
                raise Refused(f"{name} in {path} is under [{title}]. Move it above the first [heading].")
            if own and name not in own:
                quoted = f'Quote a name with a dot: [{title.partition(".")[0]}."a-1.5"].'
                remedy = quoted if isinstance(value, dict) else suggestion(name, own)
                raise Refused(f"[{title}] in {path} has no setting {name!r}. {remedy}")


def signing_key(secret: str) -> bytes:
    """Returns the key that signs webhooks. A Standard Webhooks secret (whsec_ and base64) is decoded first."""
    if not secret.startswith("whsec_"):
        return os.fsencode(secret)
    try:
        return base64.b64decode(secret.removeprefix("whsec_").strip() + "==")
    except ValueError:
        raise Refused("notify_secret begins with whsec_, and the rest is not base64. Copy it again.") from None
