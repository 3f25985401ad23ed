"""Connects to Temporal: to the user's own server if one is configured."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.common.errors import Refused, Unreachable

if TYPE_CHECKING:  # the SDK is slow to import, and most commands can do without it
    from temporalio.client import Client
    from temporalio.envconfig import ClientConnectConfig


def configured_temporal() -> "ClientConnectConfig | None":
    """From Temporal's own variables and profiles."""
    folder = "~/Library/Application Support" if sys.platform == "darwin" else os.environ.get("XDG_CONFIG_HOME")
    has_profiles = any(Path(each or "~/.config", "temporalio").expanduser().exists() for each in (folder, None))
    if not (has_profiles or any(name.startswith("TEMPORAL_") for name in os.environ)):
        return None
    from temporalio.envconfig import ClientConfig

    try:
        config = ClientConfig.load_client_connect_config()
    except RuntimeError as error:
        raise Refused(f"Temporal's client configuration is not valid: {error}") from None
    return config if config.get("target_host") else None


async def connect(config: "ClientConnectConfig", **more: Any) -> "Client":
    from temporalio.client import Client

    try:
        return await Client.connect(**config, **more)
    except (RuntimeError, ValueError) as error:
        message = f"Temporal at {config['target_host']} did not answer. Check it, or TEMPORAL_ADDRESS. ({error})"
        raise Unreachable(message) from None
