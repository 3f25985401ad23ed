"""The command that serves the codec endpoint of an existing Temporal server's UI."""

import asyncio
import signal
from contextlib import suppress

import click

from perdure.cli.command import command
from perdure.cli.render.terminal import show_json, tell


@command("codec")
@click.option("--listen", metavar="IP:PORT", default="127.0.0.1:8234", show_default=True, help="Serve on this address.")
async def codec(listen: str, as_json: bool) -> None:
    """Serve large payloads and transcripts to a Temporal UI.

    It reads the workers' store, and answers only callers that have the token in PERDURE_CODEC_TOKEN. The UI of the
    local services does not need this command.
    """
    from perdure.codec.endpoint import serve
    from perdure.common.logs import configure_logs
    from perdure.common.serving import listening_at
    from perdure.settings.config import load_config
    from perdure.settings.home import Home
    from perdure.settings.temporal import temporal_settings

    config = load_config(home := Home.open())
    token, namespace = config.required_codec_token(), temporal_settings().get("namespace", "default")
    configure_logs(as_json=as_json)
    with listening_at("--listen", listen) as listener:
        serving = asyncio.ensure_future(serve(listener, home, config, namespace, token))
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
        if as_json:
            show_json({"address": listen, "namespace": namespace})
        else:
            tell(f"Serving the namespace {namespace}. Set the UI's codec endpoint to http://{listen}/ and the token.")
        with suppress(asyncio.CancelledError):
            await serving
