"""The option `junit`, with the reports of real test runners."""

import os
import signal
import sys

import pytest

from perdure.workspace.junit import regressions, take_report
from support.lab import cached_only, until
from support.units import HELPERS, run

PYTEST = f"{sys.executable} -m pytest -q -p no:cacheprovider --junitxml=report.xml"
ALONE = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {PYTEST}"
# Each attempt is merged in turn. It gives true, or the regressions that kept it out.
ATTEMPTS = """const results = {}
    for (const [key, command] of Object.entries(args.attempts)) {
      const worktree = perdure.worktree({ key })
      await sh(worktree, command)
      const { merged, check } = await perdure.merge(worktree, { check: args.check, junit: args.junit })
      results[key] = merged || check.regressions
    }
    return results"""
REPORT = '<testsuite name="é"><testcase name="a"/><testcase name="b"><failure/></testcase>\n</testsuite>\n'


def attempted(lab, check, junit="report.xml", **attempts):
    os.environ["PATH"] += os.pathsep + os.path.dirname(sys.executable)  # so that the sandbox shows it, even in /tmp
    args = {"check": check, "junit": junit, "attempts": attempts}
    return run(lab, ATTEMPTS, args=args).result


def read(folder, content):
    folder.write("r.xml", content)
    return take_report(folder.path, "r.xml", {})


@pytest.mark.ci_only
@cached_only
def test_with_a_red_baseline_no_pytest_test_may_newly_fail_be_skipped_or_vanish(lab):
    files = {
        "test_a.py": "def test_ok(): pass\n",
        "test_b.py": "def test_red(): assert 0\n",
        "test_c.py": "import no\n",
    }
    lab.workspace.commit(**files)
    assert attempted(
        lab,
        f"{ALONE} --continue-on-collection-errors",
        fail="sed -i.old 's/pass/assert 0/' test_a.py",
        skip="echo 'import pytest; pytestmark = pytest.mark.skip' >> test_a.py",
        delete="rm test_b.py",
        rename="mv test_a.py test_moved.py; mv test_b.py test_also.py; mv test_c.py test_d.py",
        fix="echo 'def test_new(): pass' > test_d.py",
    ) == {
        "fail": ["test_a test_ok fails"],
        "skip": ["test_a test_ok is skipped"],
        "delete": ["test_b test_red is gone"],
        "rename": True,
        "fix": True,
    }


@cached_only
def test_a_suite_that_cannot_start_excuses_nothing(lab):
    lab.workspace.commit(**{"test_a.py": "def test_ok(): pass\n", "test_c.py": "import no\n"})
    results = attempted(lab, ALONE, fail="echo 'def test_ok(): assert 0' > test_a.py", fix="echo > test_c.py")
    assert results == {"fail": [], "fix": True}


@cached_only
def test_nodes_tests_are_told_apart_by_their_suites_and_followed_across_renames(lab, node):
    suite = "describe('{}', () => it('works', () => {{ {} }}))\n"
    start = "import { describe, it } from 'node:test'\n"
    tests = start + suite.format("green", "/**/") + suite.format("red", "throw 1")
    lab.workspace.commit(**{"a.test.mjs": tests, "bare.test.mjs": "// no test\n", "broken.test.mjs": "throw 1\n"})
    assert attempted(
        lab,
        "node --test --test-reporter=junit --test-reporter-destination=report.xml",
        swap=r"sed -i.old 's/throw 1//; s,/\*\*/,throw 1,' a.test.mjs",
        rename="for name in a bare broken; do mv $name.test.mjs new-$name.test.mjs; done",
        fix=f"""echo "{start}it('loads', () => {{}})" > new-broken.test.mjs""",
    ) == {"swap": ["test works fails"], "rename": True, "fix": True}


@cached_only
def test_a_green_baseline_excuses_no_exit_code_and_a_missing_report_is_named(lab):
    lab.workspace.commit(check="echo '<testcase name=\"a\"/>' > r.xml\n")
    results = attempted(lab, "bash check", "r.xml", lint="echo exit 1 >> check", forge="bash check; echo > check")
    assert results == {"lint": [], "forge": ["The command did not write r.xml."]}
    failed = lab.run(
        HELPERS + ATTEMPTS, args={"check": "true", "junit": "r.xml", "attempts": {"a": "true"}}, allow_exec=True
    )
    assert (failed.error.code, "did not write r.xml" in failed.error.message) == ("merge_failed", True)


@cached_only
def test_a_command_counts_its_own_reports_and_leaves_the_tree_as_it_was(lab):
    lab.workspace.commit(**{"pom.xml": "<project/>", "a/fixture.xml": REPORT, "sample": REPORT})
    body = """const worktree = perdure.worktree()
        const tests = async junit => (await perdure.exec('mkdir -p b; cp sample a/1.xml; cp sample b/2.xml', { worktree, junit })).tests
        return [await tests('**/*.xml'), await tests('{a,b}/**.xml'), (await perdure.diff(worktree)).files]"""
    counts = {"passed": 2, "failed": 2, "skipped": 0, "error": None}
    assert run(lab, body).result == [counts, counts, []]


@pytest.mark.ci_only
@cached_only
def test_a_check_survives_a_killed_worker_and_one_that_passes_on_a_second_try_is_flaky(lab, tmp_path):
    lab.workspace.commit(red=REPORT, green=REPORT.replace("<failure/>", ""))
    (marks := tmp_path / "marks").mkdir()
    check = f"""cp green r.xml; test -e new || exit 0
        mkdir {marks}/killed && sleep 100; mkdir {marks}/failed && cp red r.xml; ! grep -q failure r.xml"""
    body = """const worktree = perdure.worktree({ key: 'u' })
        await sh(worktree, 'touch new')
        const merge_ = async () => (await perdure.merge(worktree, { check: args, junit: 'r.xml' })).check
        return [(await merge_()).regressions, (await merge_()).flaky]"""
    run_id = lab.start(HELPERS + body, args=check, allow_exec=True, writable=[marks])
    until((marks / "killed").exists)
    os.kill(lab.pid("worker"), signal.SIGKILL)
    summary = lab.wait(run_id)
    assert summary.result == [["é b fails"], True]
    assert ((again := lab.resume(summary)).result, again.calls.live) == (summary.result, 0)


@pytest.mark.parametrize(
    "content",
    [
        REPORT.encode("utf-8-sig"),
        ('<?xml version="1.0" encoding="UTF-16"?>' + REPORT).encode("utf-16"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>' + REPORT).encode("latin-1"),
        REPORT.replace("\n", "\r\n"),
        REPORT.replace("<testsuite ", '<testsuite xmlns="urn:x" '),
    ],
    ids=["BOM", "UTF-16", "Latin-1", "CRLF", "namespace"],
)
def test_a_report_reads_the_same_however_it_is_saved(folder, content):
    assert [(case.group, case.name, case.result) for case in read(folder, content).cases] == [
        ("é", "a", "passed"),
        ("é", "b", "failed"),
    ]


@pytest.mark.parametrize("content", ["", REPORT[:60], "<testsuites/>", '<?xml version="1.0" encoding="no"?><a/>'])
def test_an_empty_or_broken_report_is_named_and_never_passes(folder, content):
    [said] = regressions(read(folder, REPORT), read(folder, content), {})
    assert said.startswith("r.xml ")


def test_a_test_that_passes_once_may_fail_again_but_its_namesake_may_not(folder):
    def twins(failures):
        cases = (f'<testcase name="a">{"<failure/>" * (n < failures)}</testcase>' for n in range(2))
        return read(folder, f'<testsuite name="s">{"".join(cases)}</testsuite>')

    baseline = twins(0).tolerating(twins(1))
    assert [regressions(baseline, twins(n), {}) for n in (1, 2)] == [[], ["s a fails"]]
