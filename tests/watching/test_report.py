"""The report, in a real browser."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from perdure.client.report import content, outline
from perdure.client.report.causes import pattern_of
from perdure.client.report.excerpts import Allowance
from perdure.store.connection import Connection
from support import browser, scripted_migration
from support.lab import cached_only, script
from support.manual import sample
from support.model import fail, say, turns, use
from support.units import run

pytestmark = pytest.mark.skipif(not (browser.PROGRAM or browser.IS_REQUIRED), reason="Chromium is not installed")

HTML = "<img src=/planted onerror=alert(1)></title></svg><script>alert(2)</script>"
UNFOLD = "document.querySelectorAll('details').forEach(each => each.open = true)"
BROKEN_LINKS = "[...document.links].filter(link => !document.getElementById(link.hash.slice(1))).map(link => link.href)"
REPORTED = """
    const change = async (key, command, check) => {
      const { merged } = await unit(key, command, check)
      perdure.unit(key, merged ? { state: 'merged' } : { state: 'failed', note: 'Its check fails.' })
    }
"""


@contextmanager
def shown(lab, html, **size):
    (file := lab.workspace.path.with_name("report.html")).write_text(html, encoding="utf-8")
    with browser.opened(file.as_uri(), **size) as (page, asked):
        assert page.evaluate(BROKEN_LINKS) == []
        yield page
        assert (set(asked), page.locator("img, script").count()) == ({file.as_uri()}, 0)


def words(locator):
    return [" ".join(text.split()) for text in locator.all_text_contents()]


def row(page, section, name):
    return page.locator(f"{section} .row:not(.tool)").filter(has=page.locator("> summary", has_text=name))


@cached_only
def test_a_models_text_stays_text_and_the_page_fits_a_phone(lab):
    text = f"{HTML} {'W' * 150}"
    key = "<img src=x onerror=alert(1)>" + "k" * 100
    lab.workspace.commit(**{key: "old\n"})
    write = use("Bash", command=f"echo {shlex.quote(text)} | tee {shlex.quote(key)} {shlex.quote(key + '2')}")
    works = turns(write, use("Read", file_path=HTML), say(text, notes=text))
    lab.model.answer = lambda request: fail(400, HTML) if request.prompt == "bad" else works(request)
    body = """
        const [text, key] = args, worktree = perdure.worktree({ key })
        phase(text); log(text)
        await agent('bad', { label: text })
        const said = await agent(text, { label: text, worktree, model: 'claude-haiku-4-5' })
        await perdure.merge(worktree)
        perdure.unit(key, { state: 'merged', note: said })
        perdure.unit(text, { state: 'failed', note: said })
        return { said: `${said}\\n"second" line`, [text]: [{ wide: 'w'.repeat(80), wider: 'w'.repeat(80) }], deep: [[[[[[[text]]]]]]] }"""
    summary = lab.run(script=script(body, name=HTML, description=HTML), args=[text, key], allow_exec=True)

    with shown(lab, lab.call(summary.run_id, "report", full=True), width=390) as page:
        page.evaluate(UNFOLD)
        assert page.inner_text("h1") == f"{HTML} degraded"
        for place in (
            "#failures",
            "#units .note",
            ".plus",
            "#call-2 .prompt",
            ".tool pre",
            ".answer",
            "#cost",
            "#inputs",
        ):
            assert HTML in page.locator(place).first.inner_text(), place
        assert words(page.locator("#strays code")) == [f"{key}2"]
        assert page.locator("#result dd").first.inner_text() == f'{text}\n"second" line'
        assert words(page.locator("#result th")) == ["wide", "wider"]
        assert [page.locator(f"#timeline rect.{status}").count() for status in ("failed", "succeeded")] == [1, 2]
        cells = words(page.locator("#cost tbody tr", has_text="haiku").locator("td"))
        assert [cells[1], cells[3], cells[7]] == ["claude-haiku-4-5", "1", "30"]
        assert page.evaluate("document.documentElement.scrollWidth") == 390

        colours = []
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            colours.append(page.locator(".plus").first.evaluate("each => getComputedStyle(each).color"))
        assert colours == ["rgb(0, 0, 0)", "rgb(255, 255, 255)"]


@cached_only
def test_content_is_only_in_the_full_report_where_a_unit_leads_to_its_calls_and_its_diff(lab):
    lab.workspace.commit(**{"a.py": "REMOVED-MARK\nCONTEXT-MARK\n", "notes": "OUTPUT-MARK\n"})
    edit = use("Bash", command="cat notes; sed -i '1s/.*/ADDED-MARK/' a.py # INPUT-MARK")
    lab.model.answer = turns(edit, use("Bash", command="exit 1"), say("ANSWER-MARK"))
    body = """
        const worktree = perdure.worktree({ key: 'a.py' })
        const note = await agent('PROMPT-MARK', { label: 'edit', worktree })
        await perdure.exec('echo COMMAND-MARK', { label: 'lint', worktree })
        await perdure.merge(worktree, { label: 'merge' })
        perdure.unit('a.py', { state: 'merged', note })
        await agent('apart', { label: 'alone', isolation: 'worktree' })"""
    summary = run(lab, body)
    plain = lab.cli("report", summary.run_id, "-o", "-").stdout
    assert lab.cli(*shlex.split(sample("docs/reports.md", 0))[1:]).returncode == 0
    full = lab.workspace.read("report.html")
    marks = {"PROMPT", "INPUT", "OUTPUT", "ANSWER", "COMMAND", "ADDED", "REMOVED", "CONTEXT"}
    assert [set(re.findall(r"(\w+)-MARK", html)) for html in (plain, full)] == [set(), marks]

    cost = f"${lab.call(summary.run_id, 'show', call=1).info.usage.cost_usd:.4f}"
    with shown(lab, plain) as page:
        assert f"perdure report {summary.run_id} --full" in page.inner_text("#scope")
        assert words(page.locator("#units .row > summary")) == [f"a.py 1 file +1 \N{MINUS SIGN}1 {cost}"]
        assert words(page.locator("#calls summary"))[:2] == [f"#1 edit succeeded {cost}", "#2 lint succeeded $0.00"]
        assert "Nothing strayed in 1 changed unit." in page.inner_text("#strays")

    with shown(lab, full) as page:
        assert words(page.locator("#units .diff div")) == [
            *("a.py", "@@ -1,2 +1,2 @@", "-REMOVED-MARK", "+ADDED-MARK", "CONTEXT-MARK")
        ]
        call = page.locator("#call-1")
        assert not call.is_visible()
        page.locator("#units").get_by_role("link", name="#1 edit").click()
        assert [call.locator(part).inner_text() for part in (".prompt", ".answer")] == ["PROMPT-MARK", "ANSWER-MARK"]
        assert words(call.locator(".tool .key")) == ["succeeded", "failed"]
        assert not call.get_by_text("OUTPUT-MARK").is_visible()
        call.locator(".tool summary").first.click()
        assert call.get_by_text("OUTPUT-MARK").is_visible()
        call.get_by_role("link", name="a.py").click()
        assert page.locator(":target .plus").inner_text() == "+ADDED-MARK"
        page.locator("#changes").get_by_role("link", name="#4 alone").click()
        page.get_by_role("link", name="its change").click()
        assert page.locator("#changes :target .plus").inner_text() == "+ADDED-MARK"


@cached_only
def test_failures_that_differ_only_in_their_particulars_have_one_cause(lab):
    lab.model.answer = lambda request: fail(400, request.prompt)
    body = """
        for (let n = 0; n < 300; n++) {
          const note = `src/m${n}.py:${7 * n} does not compile at ${(n * 2654435761).toString(16).padStart(8, 'f')}.`
          perdure.unit(`m${n}`, { state: 'failed', note })
        }
        perdure.unit('rare', { state: 'failed', note: 'The reviewer refused it.' })
        perdure.unit('later', { state: 'blocked' })
        perdure.unit('fine', { state: 'merged' })
        await parallel(['a.py is bad', 'lib/b.js is bad', 'The tools are wrong'].map(text => () => agent(text)))"""
    with shown(lab, lab.call(lab.run(body).run_id, "report")) as page:
        assert words(page.locator("#units > details > summary")) == ["301 failed", "1 blocked", "1 merged"]
        assert words(page.locator("#failures .cause b")) == [
            *("300 failed units", "1 failed unit", "1 blocked unit"),
            *("2 failed calls: provider_rejected", "1 failed call: provider_rejected"),
        ]
        common = page.locator("#failures .cause").first
        common.get_by_text("and 294 more").click()
        common.get_by_role("link", name="m299").click()
        assert "src/m299.py:2093 does not compile" in row(page, "#units", "m299").inner_text()


@pytest.mark.parametrize(
    ("first", "second", "are_alike"),
    [
        ("Cannot read 'my notes.txt' (line 3)", "Cannot read 'a/b' (line 1,400)", True),
        ("Conflicts: a.py, b.py, c.py", "Conflicts: d.py", True),
        ("No commit deadbeef.", "No commit 12ab34cd.", True),
        ("Makefile is too long", "src/a.c is too long", True),
        ("Its check fails.", "Its review fails.", False),
        ("It has no 'name' in a.py", "It has no 'version' in a.py", False),
    ],
)
def test_which_messages_have_the_same_cause(first, second, are_alike):
    assert (pattern_of(first, "Makefile") == pattern_of(second, "check")) == are_alike


@pytest.mark.ci_only
@cached_only
@pytest.mark.parametrize("source", ["workspace", "repo"])
def test_strays_are_shown_at_the_pilots_question_and_after_a_stop(lab, source):
    scripted_migration.project(lab.workspace, "pair", "twin", "moved", "wide", "gone", "left", LOG="")
    edit = scripted_migration.HONEST
    lab.model.answer = scripted_migration.working_by(
        moved=f"{edit}; mv src/moved.py src/moved.pyi", wide=f"{edit}; echo more >> LOG", gone="rm src/gone.py"
    )
    files = [["src/pair.py", "src/twin.py"], *(f"src/{name}.py" for name in ("moved", "wide", "gone", "left"))]
    args = {"files": files, "check": '! grep -qs broken "$@"', "approve": True, "pilot": 4}
    args["order"] = """echo '{"src/left.py": ["src/wide.py"]}'"""
    where = {"repo": lab.workspace.path.as_uri(), "workspace": None} if source == "repo" else {}
    run_id = scripted_migration.start(lab, where, **args)
    assert lab.wait(run_id).questions
    waiting = lab.call(run_id, "report")
    lab.call(run_id, "stop")
    stopped = lab.call(run_id, "report")

    expected = ["LOG modified src/wide.py", "src/gone.py deleted src/gone.py"]
    with shown(lab, waiting) as page:
        assert "Migrate the rest?" in page.inner_text("#needs")
        assert sorted(words(page.locator(".stray"))) == expected
        page.locator("#strays").get_by_role("link", name="src/wide.py").click()
        assert words(page.locator(":target .stat"))[0] == "LOG strayed +1 \N{MINUS SIGN}0"
        page.set_content(stopped)
        assert (page.inner_text(".badge"), sorted(words(page.locator(".stray")))) == ("stopped", expected)


@cached_only
def test_any_scripts_strays_are_found_and_a_lost_repository_is_explained(lab):
    lab.workspace.commit(**{"app/lib/a": "", "app/b": "", "top": ""})
    body = """
        await change('lib/', 'echo 1 > lib/a; echo 1 > lib/new')
        await change('b', 'echo 1 > b; echo 1 > ../top')
        await change('task-7', 'echo 2 > b')"""
    run_id = run(lab, REPORTED + body, workspace=lab.workspace.path / "app", writable=[lab.workspace.path]).run_id
    whole = lab.call(run_id, "report")
    shutil.rmtree(lab.workspace.path / ".git")
    lost = lab.call(run_id, "report", full=True)

    with shown(lab, whole) as page:
        assert words(page.locator(".stray")) == ["top modified b"]
        assert "not known for 1 unit" in page.inner_text("#strays")

        page.set_content(lost)
        assert "not on this machine or has been replaced" in page.inner_text(".warning")
        assert words(row(page, "#units", "task-7").locator(".cut")) == ["Its repository could not be read."]


@cached_only
def test_a_report_with_too_little_room_keeps_failures_and_strays_and_names_the_rest(lab, monkeypatch):
    lab.workspace.commit(**dict.fromkeys(("a", "b", "stray", "bad"), ""))
    body = """
        for (const key of ['a', 'b']) await change(key, `seq 100 > ${key}`)
        await change('stray', 'seq 100 > stray; echo > other')
        await change('bad', 'seq 9000 | tee bad', 'false')
        for (let n = 0; n < 3; n++) perdure.unit(`later${n}`, { state: 'todo' })"""
    run_id = run(lab, REPORTED + body).run_id
    for name, size in {"_FOR_CALLS": 1000, "_FOR_PATCHES": 2400, "_SMALLEST_SHARE": 2000}.items():
        monkeypatch.setattr(content, name, size)
    monkeypatch.setattr(outline, "MOST_UNITS", 5)
    monkeypatch.setattr(outline, "MOST_CALLS", 6)

    with shown(lab, lab.call(run_id, "report", full=True)) as page:
        has_diff = page.locator("#units .row", has=page.locator(".diff")).locator(".name")
        assert [name.split()[0] for name in words(has_diff)] == ["bad", "stray"]
        assert [name.split()[0] for name in words(page.locator("#calls .name"))] == ["#1", "#2", "#5", "#6", "#7", "#8"]
        assert words(page.locator("#failures a")) == ["bad", "#8 merge (check failed)"]
        cuts = [text.replace(run_id, "RUN").replace(" For the rest:", "") for text in words(page.locator(".cut"))]
    assert {
        "The diffs of 2 of 4 changes are left out. Failures and strays were given room first. perdure diff RUN UNIT",
        "The diff is cut here. perdure diff RUN bad",
        "The diff is left out. perdure diff RUN a",
        "2 of these are left out. perdure units RUN --state todo",
        "6 of 8 calls are listed. Failures, strays and agents were given room first. perdure history RUN",
        "Left out: perdure show RUN 1 --full",
    } <= set(cuts), cuts
    assert "+9000\n" in lab.cli("diff", run_id, "bad").stdout


@cached_only
def test_a_long_conversation_keeps_its_start_and_its_end(lab, monkeypatch):
    lab.model.answer = turns(*(use("Glob", pattern=f"step{n}") for n in range(12)), say("A" + "-" * 5000 + "Z"))
    run_id = lab.run("await agent('work')").run_id
    monkeypatch.setattr(content, "_LARGEST_SHARE", 4800)
    with shown(lab, lab.call(run_id, "report", full=True)) as page:
        assert words(page.locator(".tool code")) == ["step0", "step1", "step10", "step11"]
        [call] = words(page.locator("#call-1"))
        assert "[8 steps left out]" in call
        assert re.search(rf"A-+ \[\d+ characters left out\] -+Z .* perdure show {run_id} 1 --full", call)


@pytest.mark.parametrize(
    "value", [[0] * 100_000, {str(n): n for n in range(100_000)}, [[["x" * 999] * 30] * 30] * 30], ids=lambda _: ""
)
def test_a_huge_value_is_cut_and_says_so(value):
    allowance = Allowance(10_000)
    kept = json.dumps(allowance.take(value))
    assert (len(kept) < 12_000, "left out]" in kept, allowance.has_cut) == (True, True, True)


@cached_only
def test_more_units_take_no_more_queries_or_git_processes(lab, monkeypatch):
    lab.workspace.commit(a="")
    body = REPORTED + "await parallel([...Array(args).keys()].map(n => () => change(`f${n}`, `echo 1 > f${n}`)))"
    run_ids = [run(lab, body, args=count, branch=f"out{count}").run_id for count in (1, 8)]
    used = []
    for owner, name in ((Connection, "rows"), (subprocess.Popen, "__init__")):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, _real=real, **more: used.append(_real) or _real(*given, **more))

    def cost_of(run_id):
        used.clear()
        return lab.call(run_id, "report", full=True).count('class="diff"'), len(used)

    (one, few), (eight, many) = map(cost_of, run_ids)
    assert (one, eight, many) == (1, 8, few)


@cached_only
def test_agents_with_one_label_each_link_to_their_own_change(lab):
    lab.workspace.commit(a="", b="")
    lab.model.answer = turns(lambda request: use("Bash", command=f"echo x > {request.prompt}"), say("ok"))
    summary = run(lab, "await parallel(['a', 'b'].map(p => () => agent(p, { label: 'fix', isolation: 'worktree' })))")
    with shown(lab, lab.call(summary.run_id, "report", full=True)) as page:
        for call, file in ((1, "a"), (2, "b")):
            change = page.locator(page.locator(f"#call-{call} a[href^='#change-']").get_attribute("href"))
            assert (words(change.locator("a")), f"{file} +1" in words(change)[0]) == ([f"#{call} fix"], True)


@cached_only
@pytest.mark.ci_only
def test_a_report_of_2000_units_shows_the_failures_and_folds_the_rest_on_a_phone(lab):
    body = """await parallel([...Array(2000).keys()].map(n => async () => {
        await agent(`Edit ${n}`, { label: `edit src/m${n}.py` })
        perdure.unit(`src/m${n}.py`, n % 500 ? { state: 'unchanged' } : { state: 'failed', note: `m${n}.py:${n} fails` })
    }))"""
    run_id = lab.run(body, stub=True, max_agents=2000).run_id
    with shown(lab, lab.call(run_id, "report", full=True), width=390) as page:
        assert words(page.locator("#failures a")) == [f"src/m{n}.py" for n in (0, 500, 1000, 1500)]
        assert [page.locator(f"{part} .row").count() for part in ("#units", "#calls")] == [2000, 2000]
        assert page.locator(".row").locator("visible=true").count() < 20  # a browser lays out nothing that is folded
        assert page.evaluate("document.documentElement.scrollWidth") == 390
