"""What a migration costs the engine: python benchmarks/migration.py [MEASURE...]"""

import sys
import threading
import time
from functools import partial

from scratch import scratch_lab

from support import scripted_migration as scripted
from support.lab import until
from support.migration import ARGS, Migrator, commits_on, generate, kill_everything
from support.model import say, turns, use

ONE_AT_A_TIME = """
    for (let key = 0; key < args; key++) {
      const worktree = perdure.worktree({ key })
      await agent(`${key}`, { worktree })
      if (!(await perdure.merge(worktree, CHECK)).merged) throw new Error('It did not merge.')
    }"""


def time_for_each_unit(lab, units=30):
    lab.workspace.commit(**{f"d{n % 100}/f{n}.py": f"value = {n}\n" * 100 for n in range(5000)})
    lab.model.answer = turns(lambda request: use("Write", file_path=f"new{request.prompt}", content="x"), say("done"))
    lab.run("await agent('warm up')")
    for check, words in (("{}", "no check"), ("{ check: 'true' }", "a check that does nothing")):
        began = time.monotonic()
        assert lab.run(ONE_AT_A_TIME.replace("CHECK", check), args=units, allow_exec=True).status == "completed"
        print(f"5,000 files, {words}: {(time.monotonic() - began) / units:.2f} s for each unit")


def full_checks(lab, units=200, is_flawless=False):
    generate(lab.workspace, units)
    (counts := lab.root / "counts").mkdir()
    lab.model.answer, most, done = Migrator(is_flawless=is_flawless), 0, threading.Event()

    def count_trees():
        nonlocal most
        while not done.wait(0.05):
            most = max(most, len(list(lab.home.path.glob("trees/*/[!.]*/notes"))))

    threading.Thread(target=count_trees, daemon=True).start()
    slow = {"fullCheck": f"echo >> {counts}/checks; sleep 5; {ARGS['fullCheck']}", "approve": False}
    began = time.monotonic()
    result = lab.run(name="migrate", args=ARGS | slow, allow_exec=True, writable=[counts]).result
    done.set()
    checks, jobs = (counts / "checks").read_text().count("\n"), dict(lab.model.answer.jobs)
    print(
        f"{len(result['merged'])} units in {time.monotonic() - began:.0f} s: {checks} full checks, at most {most} trees; {jobs}"
    )


def sweep_through_kills(lab, count=2000):
    """Of every ten units, four need no change, five yield to the codemod, and one needs an agent."""
    words = ["new"] * 4 + ["old"] * 5 + ["odd"]
    lab.workspace.commit(**{f"src/d{n % 50}/m{n}.py": f"word = '{words[n % 10]}'\n" for n in range(count)})
    (counts := lab.root / "counts").mkdir()
    lab.model.answer = scripted.working_by('sed -i s/odd/new/ "$@"')
    args = {
        "skipIf": 'grep -q new "$@"',
        "codemod": scripted.HONEST,
        "fullCheck": f"echo >> {counts}/checks; sleep 1; ! grep -rq broken src",
    }
    began = time.monotonic()
    run_id = scripted.start(lab, {"writable": [counts], "max_agents": 10_000}, **args)
    for share in (0.15, 0.3, 0.45):
        until(lambda: len(commits_on(lab.workspace, "work")) >= share * count, 3600)  # noqa: B023
        kill_everything(lab)
    summary = lab.wait(run_id)
    seconds, began = time.monotonic() - began, time.monotonic()
    listed = lab.json("units", run_id)["units"]
    listing_seconds = time.monotonic() - began
    assert (summary.status, summary.units) == ("completed", {"merged": count * 6 // 10, "unchanged": count * 4 // 10})
    assert set(scripted.edited(lab)) == {each["key"] for each in listed if each["key"].endswith("9.py")}
    assert len(commits_on(lab.workspace, "work")) == count * 6 // 10
    checks = (counts / "checks").read_text().count("\n")
    print(
        f"{count} units and 3 kills in {seconds:.0f} s: {len(set(scripted.edited(lab)))} units edited by agents, "
        f"{sum(each.calls for each in summary.models)} agent calls, {checks} full checks; units takes {listing_seconds:.2f} s"
    )


MEASURES = {
    "unit": time_for_each_unit,
    "flawless": partial(full_checks, is_flawless=True),
    "flawed": full_checks,
    "sweep": sweep_through_kills,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or MEASURES:
        with scratch_lab() as each:
            MEASURES[name](each)
