import pytest

from perdure.common.errors import Refused
from perdure.script.find import find_script, resolve_child
from perdure.script.parse import load_script, parse_script
from perdure.script.parsed import Phase, Reference, ScriptError
from support.lab import script

HEADER = "export const meta = { name: 'n', description: 'd' }\n"


def test_meta_is_read_after_a_shebang_and_comments():
    source = """#!/usr/bin/env node
// export const meta = { name: 'decoy' }
export const meta = {
  'name': 'caf\\u00e9', /* why */ description: `braces } and
lines`, extra: [-1, 0x10, null, /x/],
  phases: [{ title: 'One', detail: "it's" }, 'malformed'],
};"""
    meta = parse_script(source).meta
    assert (meta.name, meta.description, meta.phases) == ("café", "braces } and\nlines", (Phase("One", "it's"),))


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("NAME", "a variable"),
        ("name()", "a call"),
        ("'a' + 'b'", "concatenation"),
        ("`${1}`", "interpolation"),
        ("[...[]]", "a spread"),
        ("{ ['k']: 1 }", "a computed key"),
        ("{ get k() { for (;;); } }", "code"),
    ],
)
def test_meta_must_be_a_literal(value, named):
    with pytest.raises(ScriptError, match=f"pure literal, and this is {named}"):
        parse_script(f"export const meta = {{ name: 'n', description: 'd', x: {value} }}")


@pytest.mark.parametrize(
    ("source", "said", "line", "column"),
    [
        ("", "must begin with", 1, 1),
        ("const x = 1\n" + HEADER, "must begin with", 1, 1),
        ("export let meta = { name: 'n', description: 'd' }", "must begin with", 1, 1),
        ("export const meta = { name: '', description: 'd' }", "meta.name", 1, 21),
        ("export const meta = { name: 'n' }", "meta.description", 1, 21),
        ("export const meta: Meta = { name: 'n', description: 'd' }", "TypeScript", 1, 14),
        (HEADER + "const n: number = 1", "TypeScript", 2, 8),
        (HEADER + "const é = 'éé'; let é", "redefinition", 2, 22),
        (HEADER + "if (x) {\n  log(1)\n", "SyntaxError", 3, 9),
        (HEADER + "with (args) {}", "SyntaxError", 2, 1),
        (HEADER + "}); for (;;); (async () => {", "SyntaxError", 2, 2),
        (HEADER + "import fs from 'fs'", "cannot import", 2, 1),
        (HEADER + "if (0) await import('fs')", "cannot import", 2, 14),
        (HEADER + "export default 1", "exports only meta", 2, 1),
        (HEADER + "// \u202e", "U+202E", 2, 4),
        (HEADER + "'\x1b'", "U+001B", 2, 2),
        (script("", inputSchema={"type": "numbr"}), "meta.inputSchema", 1, 21),
    ],
)
def test_a_fault_is_refused_with_its_place(source, said, line, column):
    with pytest.raises(ScriptError) as caught:
        parse_script(source, "a.js")
    assert said in caught.value.message
    assert str(caught.value).startswith(f"a.js:{line}:{column}: ")
    assert caught.value.location.source_line == source.split("\n")[line - 1]


def test_a_script_may_fill_the_size_limit_and_no_more(folder):
    full = HEADER + "/" * (512 * 1024 - len(HEADER))
    assert load_script(folder.write("full.js", full)).meta.name == "n"
    for load in (lambda: load_script(folder.write("over.js", full + "/")), lambda: parse_script(full + "/")):
        with pytest.raises(Refused, match="512 KiB"):
            load()


def test_a_bom_and_crlf_change_nothing(folder):
    clean = HEADER + "return `é\nb`\n"
    saved = folder.write("a.js", "\ufeff" + clean.replace("\n", "\r\n"))
    assert load_script(saved) == parse_script(clean, str(saved))


def test_another_encoding_is_named(folder):
    with pytest.raises(Refused, match="Save it as UTF-8"):
        load_script(folder.write("a.js", HEADER.encode("utf-16")))


def test_only_real_uses_of_the_clock_are_warned_of():
    body = "log('Date.now()') // Math.random()\nnew Date(0); x.Date.now()\nDate.now(); new Date; Date(); Math.random(); new Date()"
    assert [warning.location.line for warning in parse_script(HEADER + body).warnings] == [4] * 5


def test_children_that_are_written_out_are_found():
    body = "workflow('a'); workflow({ scriptPath: 'b.js' }, 'args'); workflow(name); workflow(`${x}`); workflow('a')"
    assert parse_script(HEADER + body).children == (Reference(name="a"), Reference(file="b.js"))


def test_lookup_goes_from_the_workspace_outward(folder):
    folder.commit()
    places = ["app/.claude/workflows", ".claude/workflows", ".bb/workflows"]
    paths = [folder.write(f"{place}/x.js", script("", name="branch-summary")) for place in places]
    for path in paths:
        assert find_script("branch-summary", folder.path / "app").path == str(path)
        assert find_script("bundled:branch-summary", folder.path / "app").meta.phases
        path.unlink()
    assert find_script("branch-summary", folder.path / "app").meta.phases


def test_a_name_beats_a_file_name_and_a_broken_file_hides_nothing(folder):
    folder.write(".claude/workflows/a-broken.js", script("let let", name="mend-me"))
    folder.write(".claude/workflows/audit.workflow.js", script("", name="other"))
    assert find_script("audit", folder.path).meta.name == "other"
    folder.write(".claude/workflows/z.js", script("", name="audit"))
    assert find_script("audit", folder.path).path.endswith("z.js")
    with pytest.raises(ScriptError, match=r"a-broken\.js:2"):
        find_script("mend-me", folder.path)
    with pytest.raises(Refused, match="Did you mean 'audit'"):
        find_script("adit", folder.path)


@pytest.mark.parametrize("spelling", ["my\\-flow", "my\\x2dflow", "my\\u002dflow", "my-\\\nflow", "my-\\\r\nflow"])
def test_a_name_is_found_however_it_is_escaped(folder, spelling):
    folder.write(".claude/workflows/a.js", HEADER.replace("'n'", f"'{spelling}'"))
    assert find_script("my-flow", folder.path).meta.name == "my-flow"


def test_a_child_path_stays_in_the_workspace(folder, tmp_path):
    (outside := tmp_path / "outside.js").write_text(HEADER)
    (folder.path / "link.js").symlink_to(outside)
    for path in ("../outside.js", str(outside), "link.js"):
        with pytest.raises(Refused, match="outside the workspace"):
            resolve_child(Reference(file=path), folder.path)
