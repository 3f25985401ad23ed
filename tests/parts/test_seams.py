"""What has to hold for a grant, a provider or a kind of call to be added in only a few files."""

from typing import get_args

import pytest

from perdure.client import Refused
from perdure.common.values import from_plain, to_plain
from perdure.model.calls import CALL_KINDS, Task
from perdure.model.grants import GRANTS, GrantOptions, Grants
from perdure.model.plan import Plan
from perdure.planning.grant_limits import grants_beyond
from perdure.settings.providers import PROVIDERS, ProviderInfo
from perdure.testing import run_script
from perdure.worker import PerdurePlugin
from support.lab import script
from support.simulation import World, plan_for

SELECTS = (
    "return await agent('a', { provider: 'new', model: 'new-1', reasoningLevel: 'deep' }).catch(error => error.code)"
)


def test_every_grant_is_a_keyword_argument():
    assert GrantOptions.__annotations__.keys() == GRANTS.keys()


@pytest.mark.parametrize("name", GRANTS)
def test_a_worker_allows_each_grant_only_if_it_was_given_it(name):
    value = {"level": "full-access", "switch": True, "names": ("granted",)}.get(GRANTS[name].kind, ("/granted",))
    asked = Grants(**{name: value})
    [flag] = grants_beyond(asked, Grants())
    assert (flag.split()[0], [*grants_beyond(asked, asked)]) == (f"--{name.replace('_', '-')}", [])


def test_the_plugin_refuses_a_grant_that_does_not_exist():
    with pytest.raises(TypeError, match="netwrok"):
        PerdurePlugin(netwrok=True)
    with pytest.raises(Refused, match="permissions is 'all'"):
        PerdurePlugin(permissions="all")


def test_every_kind_of_call_has_a_task():
    assert [(task.kind, task.__struct_config__.tag) for task in get_args(Task)] == [(kind, kind) for kind in CALL_KINDS]


def test_a_new_provider_is_offered_to_new_runs_and_changes_no_open_one(monkeypatch):
    recorded = to_plain(plan_for(SELECTS))
    del recorded["providers"]  # as the first release wrote it
    monkeypatch.setitem(PROVIDERS, "new", ProviderInfo("A new one", "new:Provider", family="new", levels=("deep",)))
    assert run_script(script=script(SELECTS), answers=lambda call: call.model).result == "new-1"
    assert World(from_plain(recorded, Plan)).finish().result == "unknown_provider"
