"""Lists the models that each provider offers, and checks a script's selections against them."""

import os
import re
from collections.abc import Mapping, Sequence

from perdure.agent.models import ALIASES, known_models, traits_of
from perdure.agent.provider import Model, ProviderError
from perdure.agent.providers import make_provider
from perdure.common.errors import Refused
from perdure.common.text import suggestion
from perdure.model.providers import CLAUDE, INCOMPLETE_SELECTION, level_fault, model_id, provider_fault
from perdure.script.parsed import Script, Selection
from perdure.settings.providers import PROVIDERS, installation_fault


async def models_of(name: str) -> Sequence[Model]:
    """Returns a provider's models, with the default first. Raises Refused."""
    if fault := provider_fault(name, PROVIDERS) or installation_fault(name):
        raise Refused(fault)
    if PROVIDERS[name].family == CLAUDE:
        return known_models()
    try:
        return await make_provider(name, None, {}).models()
    except ProviderError as error:
        raise Refused(str(error)) from None


async def levels_of(name: str, model: str) -> tuple[str, ...]:
    """Returns a model's reasoning levels. For an unlisted model, all are allowed and the provider decides."""
    if PROVIDERS[name].family == CLAUDE:
        return traits_of(model).efforts
    return next((each.efforts for each in await models_of(name) if each.id == model), PROVIDERS[name].levels)


async def unmet_level(name: str, model: str, level: str) -> str | None:
    """Returns why a model cannot use this reasoning level, or None if it can.

    A model with no levels accepts any of them, because a selection must always name one.
    """
    return level_fault(level, await levels_of(name, model) or PROVIDERS[name].levels, model)


async def check_selections(script: Script, own_aliases: Mapping[str, str]) -> None:
    """Raises Refused, listing every error, if any of the script's model selections is invalid."""
    faults = [
        each.location.describe(fault) for each in script.selections if (fault := await _fault_in(each, own_aliases))
    ]
    if faults:
        raise Refused("\n".join(faults), code="invalid_script")


async def _fault_in(selection: Selection, own_aliases: Mapping[str, str]) -> str | None:
    name, model, level = selection.provider, selection.model, selection.level
    if selection.is_incomplete or "" in (name, model, level):
        return INCOMPLETE_SELECTION
    if name is None:
        return None
    if fault := provider_fault(name, PROVIDERS) or installation_fault(name):
        return fault
    if model in (None, "inherit"):
        return level and level_fault(level, PROVIDERS[name].levels, name)
    assert model is not None
    resolved = model_id(model, {**ALIASES, **own_aliases})
    known = [each.id for each in await models_of(name)]
    has_other_endpoint = os.environ.get(PROVIDERS[name].base_url_variable)
    is_own_id = (own_ids := PROVIDERS[name].own_ids) and re.search(own_ids, resolved)
    if resolved not in (*known, *own_aliases.values()) and not (has_other_endpoint or is_own_id):
        return (
            f"{name} has no model {model!r}. {suggestion(model, known)} For a newer one, add an alias to config.toml."
        )
    return level and await unmet_level(name, resolved, level)
