"""What a migration costs the engine: python benchmarks/migration.py"""

import threading
import time
from functools import partial

from scratch import scratch_lab

from support.migration import ARGS, Migrator, generate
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


if __name__ == "__main__":
    for measure in (time_for_each_unit, partial(full_checks, is_flawless=True), full_checks):
        with scratch_lab() as each:
            measure(each)
