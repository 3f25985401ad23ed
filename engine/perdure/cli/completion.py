"""Completes run ids and workflow names in the shell. Click completes commands and flags."""

from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from perdure.common.errors import PerdureError

_MOST_RUNS = 200


def complete_run(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
    import asyncio

    from perdure.settings.config import load_config
    from perdure.settings.home import Home
    from perdure.store import runs
    from perdure.store.database import Store

    with suppress(PerdureError):
        rows = asyncio.run(Store(load_config(home := Home.open()).store_url(home)).read(runs.recent, _MOST_RUNS))
        return [name for name in ("last", *(row.run_id for row in rows)) if name.startswith(typed) and _is_plain(name)]
    return []


def complete_source(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from perdure.planning.plugins import workflows_in

    names = [each.name for each in workflows_in(Path.cwd(), (), "permissions")[0] if not each.hidden]
    found = [CompletionItem(name) for name in names if name.startswith(typed) and _is_plain(name)]
    return found or [CompletionItem(typed, type="file")]


def _is_plain(name: str) -> bool:
    """Whether a name is safe to offer, given that the shell inserts it into the command line unquoted."""
    return all(character.isalnum() or character in "._:@+=-" for character in name)


run_argument = click.argument("run", shell_complete=complete_run)
