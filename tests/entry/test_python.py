import asyncio
import subprocess
import sys

import pytest

from perdure.client import NoResult, Refused, RunOptions
from perdure.model.options import Options
from perdure.planning.requests import SOURCE_FIELDS, read_request
from support.lab import cached_only, script
from support.simulation import play


@cached_only
def test_starts_with_one_id_give_one_run_at_once_and_after_it_has_ended(lab):
    async def scenario(client):
        def start():
            return client.start(
                id="only-once", script=script("await agent('a'); missing()"), workspace=lab.workspace.path
            )

        for handle in [*await asyncio.gather(start(), start(), start()), None]:
            with pytest.raises(NoResult, match="missing is not defined") as caught:
                await (handle or await start()).result()
        return caught.value.summary, [each.run_id for each in await client.list(limit=999)].count("only-once")

    summary, count = lab.client(scenario)
    assert (summary.status, count, lab.model.prompts) == ("failed", 1, ["a"])


@cached_only
def test_a_refused_start_leaves_its_id_free(lab):
    with pytest.raises(Refused, match="needs a git repository"):
        lab.start("return 1", id="second-try", config_ref="main")
    assert lab.call(lab.start("return 2", id="second-try"), "result") == 2


def test_the_typed_options_are_the_real_ones():
    assert RunOptions.__annotations__.keys() == {*vars(Options()), *SOURCE_FIELDS, "args"}


def test_a_type_checker_sees_the_client(tmp_path):
    (tmp_path / "user.py").write_text(
        "from perdure.client import Client\n"
        "async def main(client: Client) -> str:\n"
        "    await client.start(name='a', max_cost='much')\n"
        "    return (await (await client.start(name='a', max_cost=5)).wait()).status\n"
    )
    slow_to_read = ("anthropic", "claude_agent_sdk", "mcp", "openai_codex", "rich", "temporalio")
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\n" + "".join(f"[mypy-{name}.*]\nfollow_imports = skip\n" for name in slow_to_read)
    )
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "user.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert [line.split(":")[1] for line in done.stdout.splitlines() if ": error" in line] == ["3"], done.stdout


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"repo": "https://token@host/a"}, "no user or token"),
        ({"repo": "ssh://git:word@host/a"}, "no user or token"),
        ({"repo": "ext::sh -c id"}, "not understood"),
        ({"repo": "--upload-pack=id:"}, "not understood"),
        ({"repo": "ftp://host/a"}, "not understood"),
        ({"repo": "/a", "workspace": "/b"}, "not both"),
        ({"repo": "/a", "ref": "--upload-pack=id"}, "not understood"),
        ({"repo": "/a", "ref": "a:refs/heads/b"}, "not understood"),
        ({"ref": "main"}, "needs --repo"),
        ({"config_ref": ""}, "not understood"),
        ({"notify": "example.com/hook"}, "whole URL"),
        ({"notify": "http://host:port/"}, "not a valid URL"),
        ({"notify": "http://host/\r\nx: y"}, "whole URL"),
        ({"notify": "https://me:word@host/"}, "no user or password"),
        ({"fail_on": "findings"}, "such as /findings"),
    ],
)
def test_a_bad_address_is_refused_and_not_repeated_with_its_secret(options, said):
    with pytest.raises(Refused, match=said) as caught:
        read_request({"name": "a", **options})
    assert not any(secret in str(caught.value) for secret in ("token@", "word@"))


@pytest.mark.parametrize(
    ("pointer", "result", "found"),
    [
        *(("", empty, False) for empty in ("null", "[]", "{}", "''", "' '", "0", "false")),
        *(("", full, True) for full in ("[null]", "{ a: [] }", "'0'", "2", "true")),
        ("/a~1b/~0/1", "{ 'a/b': { '~': [0, 1] } }", True),
        ("/a/2", "{ a: [1] }", False),
        ("/a/0", "{ a: 'text' }", False),
    ],
)
def test_what_counts_as_a_finding(pointer, result, found):
    assert play(f"return {result}", fail_on=pointer).summary.found is found
