import json
import re
from dataclasses import replace

import pytest

from perdure.common.errors import Refused
from perdure.mcp.handlers import Handlers
from perdure.planning.ceilings import with_default_ceiling
from support.lab import cached_only, script, until
from support.model import say, turns
from support.simulation import plan_for

MANY = "return await parallel(Array.from({{ length: {} }}, (_, n) => () => agent('job ' + n, {{ model: 'claude-haiku-4-5' }})))"
DEAR = say("ok", tokens=1000, usage={"input_tokens": 95_000})  # $0.10


def mcp(lab, tool, **given):
    return lab.client(lambda client: getattr(Handlers(client, {"workspace": lab.workspace.path}), tool)(given))


@cached_only
def test_every_reader_sees_what_a_large_run_will_cost(lab, tmp_path):
    lab.model.answer = lambda request: DEAR if len(lab.model.requests) <= 4 else lab.model.hold(request)
    with (progress := tmp_path / "progress").open("w") as file:
        piped = lab.spawn("run", "--id=large", "--concurrency=1", "--script", script(MANY.format(300)), stderr=file)
    until(lambda: "warning: This run is projected to cost $30.00, and has no spending limit." in progress.read_text())
    until(lambda: len(lab.model.requests) == 5)

    assert "$0.40, projected $30.00" in lab.cli("status", "large").stdout
    queried = lab.temporal(lambda client: client.get_workflow_handle("large").query("status"))
    shown = mcp(lab, "follow", runId="large", waitSeconds=0)
    assert [each["projected_cost_usd"] for each in (queried["usage"], shown)] == [30, 30]
    assert "perdure pause large" in shown["hint"]

    assert lab.call("large", "unpause", max_cost=5).ceiling.max_cost == 5  # as the warning advises
    assert lab.call("large", "stop").usage.projected_cost_usd is None
    piped.communicate(timeout=60)
    assert progress.read_text().count("warning: This run") == 1


@cached_only
def test_the_limit_that_a_pause_suggests_finishes_a_resumed_run(lab):
    lab.model.answer = turns(DEAR)
    first = lab.run(MANY.format(20))
    body = MANY.format(40)
    paused = lab.cli("resume", first.run_id, "--json", "--concurrency=1", "--max-cost=2.5", "--script", script(body))
    [(run_id, enough)] = re.findall(r"To continue: perdure unpause (\S+) --max-cost ([\d.]+)$", paused.stderr)
    assert json.loads(paused.stdout)["ceiling"] == {"max_cost": 2.5, "earlier_cost_usd": 2, "can_be_set": True}
    assert 4 < float(enough) < 5
    assert f"--max-cost {enough}" in mcp(lab, "follow", runId=run_id)["hint"]
    lab.call(run_id, "unpause", max_cost=float(enough))
    assert lab.wait(run_id).status == "completed"


@cached_only
def test_the_configured_limit_is_that_of_a_paid_run_that_names_none(lab):
    lab.home.config_file.write_text("max_cost = 0.25\n")
    lab.model.answer = turns(DEAR)
    stub = lab.run(MANY.format(6), stub=True, concurrency=1)
    assert lab.call(stub.run_id, "options").max_cost is None
    paid = lab.resume(stub, stub=False)
    assert (paid.status, lab.call(paid.run_id, "options").max_cost) == ("paused", 0.25)
    assert lab.run(MANY.format(6), max_cost=3).status == "completed"
    with pytest.raises(Refused, match=r"cannot pass 0\.25"):
        mcp(lab, "run", script=script("return 1"), maxCost=3)


@pytest.mark.parametrize(("workers", "limit"), [(None, 5), (20, 5), (2, 2)])
def test_the_lower_of_the_default_and_the_workers_limit_holds(workers, limit):
    assert with_default_ceiling(plan_for("", max_cost=workers), 5).options.max_cost == limit


@pytest.mark.parametrize(
    "plan",
    [
        plan_for("", provider="claude-code"),
        plan_for("agent('a', { provider: 'codex', model: 'm', reasoningLevel: 'low' })"),
        plan_for("agent('a', { provider: args.which, model: 'm', reasoningLevel: 'low' })"),
        plan_for("agent('a', args)", args_json='{"provider": "codex"}'),
    ],
)
def test_the_default_gives_way_with_a_warning_where_it_would_fail_calls(plan):
    given = with_default_ceiling(plan, 5)
    [warning] = given.warnings
    assert ("does not apply" in warning, replace(given, warnings=())) == (True, plan)
