"""The command that lists providers and their models."""

import click

from perdure.cli.command import command
from perdure.cli.render.terminal import show_json, show_table
from perdure.common.text import one_line
from perdure.settings.providers import PROVIDERS


@command("providers")
@click.argument("name", required=False)
async def providers(name: str | None, as_json: bool) -> None:
    """List the providers, or the models of one provider.

    If you give a provider's NAME, its models are listed with their aliases and effort levels. No API key is needed.
    """
    if name is None:
        return _list_providers(as_json)
    from perdure.agent.catalog import models_of
    from perdure.agent.cloud_ids import cloud_id
    from perdure.agent.models import ALIASES
    from perdure.settings.config import load_config
    from perdure.settings.home import Home

    aliases = ALIASES | load_config(Home.open()).aliases
    rows = [(each, [alias for alias in aliases if aliases[alias] == each.id]) for each in await models_of(name)]
    if as_json:
        models = [
            {"id": model.id, "aliases": names, "efforts": model.efforts, "sent_as": cloud_id(name, model.id)}
            for model, names in rows
        ]
        return show_json({"name": name, "models": models})
    table = [(model.id, one_line(", ".join(names), 40), " ".join(model.efforts)) for model, names in rows]
    if PROVIDERS[name].is_cloud:
        sent = [(*row, cloud_id(name, row[0])) for row in table]
        return show_table([("MODEL", "ALIASES", "EFFORTS", "SENT AS"), *sent])
    return show_table([("MODEL", "ALIASES", "EFFORTS"), *table])


def _list_providers(as_json: bool) -> None:
    from perdure.settings.providers import installation_fault

    if as_json:
        return show_json(
            [
                {
                    "name": name,
                    "description": facts.description,
                    "installed": installation_fault(name) is None,
                    "keeps_ceilings": not facts.is_program,
                }
                for name, facts in PROVIDERS.items()
            ]
        )
    return show_table((name, installation_fault(name) or facts.description) for name, facts in PROVIDERS.items())
