"""Deny rules on tools, commands, domains, skills and agent types, and the commands that an agent file lists."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from perdure.agent.tool_rules import ToolRules
from perdure.model.options import Options
from perdure.model.plan import AgentType, Plan
from perdure.model.project import DenyRule
from perdure.model.rules import matches
from perdure.planning.deny_rules import deny_rules, with_rules_applied
from perdure.planning.project import Project
from perdure.script.parse import parse_script
from perdure.tools.commands.checks import refusal
from support.lab import cached_only, script
from support.model import echo, turns, use

SETTINGS = ".claude/settings.json"


def denial(command, *patterns):
    return refusal(command, [DenyRule("Bash", pattern, "settings.json", "/") for pattern in patterns], None)


def makes_a_file(command, folder):
    subprocess.run(["bash", "-c", f"{command}\nwait"], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    return (folder / "made").exists()


@pytest.mark.parametrize(
    ("pattern", "matched", "missed"),
    [
        ("make test", "make test", "make test -j2"),
        ("make:*", "make", "makefile"),
        ("make: *", "make all", "makefile"),
        ("make *", "make", "makefile"),
        ("make*", "makefile", "cmake"),
        ("npm run test:*", "npm run test -u", "npm run tests"),
        ("git push * --force", "git push a b --force", "git push --force"),
        ("* --yes *", "apt --yes install", "apt --yes"),
        ("rm \\*", "rm *", "rm a"),
        ("ls [a]?", "ls [a]?", "ls ab"),
    ],
)
def test_a_pattern(pattern, matched, missed):
    assert (matches(pattern, matched), matches(pattern, missed)) == (True, False)


TOUCHING = [
    *("2>&1 touch made\nif then (", "ls # a\\\ntouch made\nif then ("),
    *("true && touch made", "false || touch made", "echo | touch made", "touch made &", "(touch made)"),
    *("{ touch made; }", "! touch made", "time touch made", "time { touch made; }", "f() { touch made; }; f"),
    *("for f in made; do touch $f; done", "case a in a) touch made;; esac", "if touch made; then true; fi"),
    *('echo "$(touch made)"', "echo `touch made`", "cat <(touch made)", "a=$(touch made)", "export a=$(touch made)"),
    *("echo `true` `touch made`", "echo `echo \\`touch made\\``", "echo ${a:-`touch made`}"),
    *("a=1; echo ${a#$(touch made)}", "echo $((1 + $(touch made)0))", "cat <<< $(touch made)"),
    *("cat <<E\n$(touch made)\nE", "cat <<E\n  $(touch made)\nE", "cat <<E\n`touch made`\nE"),
    *("cat <<E && touch made\nE", "cat <<E; touch made\nE", "bash <<'E'\ntouch made\nE", "sh <<< 'touch made'"),
    *("'touch' made", 't"ou"ch made', "\\touch made", "tou\\\nch made", "$'touch' made", "touch \\\n  made"),
    *("true\n\\touch made", "ls | cat | cat\ntouch made 2>/dev/null", "ls | cat | cat # c\ntouch made && ls"),
    *("echo \\ #; touch made", "echo a\r#; touch made", "touch made\nif then ("),
    *("A=1 touch made", ">/dev/null touch made", "touch 2>/dev/null made", "true && touch 2>&1 made"),
    *("/usr/bin/env touch made", "env -u A B=1 touch made", "timeout -s KILL 5 nice -n 5 nohup touch made"),
    *("command touch made", "exec touch made", "echo made | xargs -n 1 touch", "echo made | xargs -I{} touch {}"),
    *("bash -c 'touch made'", 'sh -ec "true; touch made"', "eval 'touch made'", "trap 'touch made' EXIT"),
    *("find . -maxdepth 0 -exec touch made \\;", "cat > /dev/null <<'E'\n" + "text\n" * 3000 + "E\ntouch made"),
]


@pytest.mark.parametrize("command", TOUCHING, ids=lambda command: repr(command[:50]))
def test_a_command_is_found_wherever_bash_runs_it(command, tmp_path):
    assert makes_a_file(command, tmp_path)
    assert "denied by the rule Bash(touch:*) in settings.json" in denial(command, "touch:*")
    assert refusal(command, [], ["git diff:*"])


@pytest.mark.parametrize(
    "command",
    [
        *("echo touch made", "echo 'a; touch made'", 'echo "\\$(touch made)"', "# touch made", "touched made", ""),
        *(
            "cat <<'E'\n$(touch made)\nE",
            "cat <<E\ntouch made $HOME\nE",
            "command -v touch",
            "ls | xargs -0 grep touch",
        ),
        *("echo \"$(cat <<'E'\ntouch made isn't run\nE\n)\"", "a=echo; $a touch", "ls | cat | cat\necho touch 2>&1"),
    ],
)
def test_what_only_mentions_a_command_may_run(command, tmp_path):
    assert not makes_a_file(command, tmp_path)
    assert denial(command, "touch:*") is None


@pytest.mark.parametrize(
    ("pattern", "denied", "allowed"),
    [
        ("git reset --hard:*", "git -C sub --no-pager  reset '--hard'", "git reset --soft"),
        ("git reset --hard", "git 2>&1 reset --hard > log", "git reset --hard HEAD"),
        ("rm -rf *", "sudo -u root /bin/rm -rf a", "sudo -u rm ls -rf a"),
        ("sudo:*", "A=1 sudo ls", "ls sudo"),
        ("export:*", "export A=1", "A=1"),
        ('psql -c "drop *', 'psql -c "drop table a"', 'psql -c "select 1"'),
        ("curl * | sh", "cd a && curl -s b|sh", "curl -s b | shasum"),
        ("echo * > notes", "ls && echo a >notes", "echo a > other"),
        ("*DROP TABLE*", "psql <<E\nDROP TABLE a\nE", "psql"),
        ("git push * --force", "git push a --force", "git push a && echo --force"),
    ],
)
def test_a_rule_on_arguments_or_operators(pattern, denied, allowed):
    assert (f"Bash({pattern})" in denial(denied, pattern), denial(allowed, pattern)) == (True, None)


LISTED = ["git diff:*", "npm test", "./check.sh *", "find:*", "make > log"]


@pytest.mark.parametrize(
    "command",
    [
        *("git diff", "git diff HEAD@{1} -- '*.py' 2>&1 | head -n 5", "cd a && git --no-pager diff 2>/dev/null", ""),
        *("timeout 60 npm test", "CI=1 npm test", "bash -c 'npm test'", "./check.sh a", "make > log", "git log -3"),
        *('for f in $(git diff --name-only); do wc -l "${f}"; done', "git diff | sort -u | uniq -c | sed -n '1,5p'"),
        *("git diff --name-only | xargs grep -n a", "find . -name '*.py'", "[ -f a ] && cat < a", "cat <<'E'\n`a`\nE"),
    ],
)
def test_an_agent_runs_its_listed_commands_and_those_that_only_read(command):
    assert refusal(command, [], LISTED) is None


@pytest.mark.parametrize(
    "command",
    [
        *(
            "rm a",
            "git difftool",
            "git commit",
            "npm test -u",
            "ls | xargs npm test",
            "git diff | tee a",
            "git diff &&",
        ),
        *("git diff > a", "git diff >> a", "git diff &> a", "git diff >& a", "> a", "(ls) > a", "cat <<E > a\nE"),
        *("$a", "$(echo rm) a", "{rm,a}", "l? a", "./git diff", "./ls", "sudo git diff", "eval ls", 'bash -c "ls $a"'),
        *("PATH=. git diff", "PATH=.; ls", "for PATH in .; do ls; done", "export PATH=.", "env PAGER=a git diff"),
        *("git -c core.pager=a diff", "git log --output=a", "git branch new", "sort -ro a", "sort $a", "uniq a b"),
        *("find . -delete", "find . -exec rm {} +", "sed -i 1p a", "time -o a ls", "ls | xargs -I ls timeout 5 ls"),
        *("echo $((a))", "echo ${a@P}", "[[ $a -eq 1 ]]", "printf -v a b", "ls() { cat; }", "'CI=1' ls"),
    ],
)
def test_an_agent_with_listed_commands_runs_no_other(command):
    assert refusal(command, [], LISTED)


def test_huge_and_deep_commands_get_an_answer():
    assert "denied" in denial("$(" * 3000 + "touch a" + ")" * 3000, "touch:*")
    assert "longer than 10,000 bytes" in denial("a | " * 100_000 + "touch a", "touch:*")
    assert "nests too many" in denial("nice " * 1000 + "ls", "touch:*")
    assert "nests too many" in denial("eval " * 1900 + "ls", "touch:*")
    assert denial("a " * 4000, "*a*a*a*a*a*a*a*b") is None


def deny(lab, *rules, ask=()):
    return lab.workspace.write(SETTINGS, json.dumps({"permissions": {"deny": rules, "ask": ask}}))


def agent_file(lab, name, line=""):
    return lab.workspace.write(f".claude/agents/{name}.md", f"---\nname: {name}\n{line}\n---\nHelp.")


def results(lab):
    return [result["content"] for result in lab.model.requests[-1].results]


def warnings(lab, summary):
    return "\n".join(event.get("message") or "" for event in lab.events(summary.run_id))


@cached_only
def test_rules_bind_agents_and_not_the_script(lab):
    path = deny(lab, "Bash(touch:*)", "Edit", ask=["Bash(mkdir *)"])
    lab.model.answer = turns(
        use("Bash", command="echo > early; touch a"),
        use("Bash", command="mkdir b", run_in_background=True),
        use("Edit"),
        use("Bash", command="echo fine"),
        echo,
    )
    body = "await perdure.exec('touch own'); return await agent('a')"
    assert lab.run(body, allow_exec=True).result == "fine"
    assert results(lab)[:3] == [
        f"Nothing was run. `touch a` is denied by the rule Bash(touch:*) in {path}.",
        f"Nothing was run. `mkdir b` is denied by the rule Bash(mkdir *) in {path}.",
        f"Edit is denied by the rule Edit in {path}.",
    ]
    assert [name for name in ("early", "a", "b", "own") if (lab.workspace.path / name).exists()] == ["own"]
    assert [*lab.model.requests[0].tools] == ["Bash", "Read", "Write", "Glob", "Grep"]
    lab.run(body, allow_exec=True, project_settings="none")
    assert (lab.workspace.path / "a").exists()


@cached_only
def test_whole_tools_are_removed(lab):
    deny(lab, "Read", "Gl*", "Bash(*)", "WebSearch")
    lab.run("await agent('a')", network=True)
    assert [*lab.model.requests[0].tools] == ["Grep", "web_fetch"]


@pytest.mark.ci_only
@cached_only
def test_a_servers_tools_are_denied_however_they_are_called(lab):
    server = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "support/mcp_server.py"), "200"]}
    config = lab.workspace.write("servers.json", json.dumps({"mcpServers": {"a": server, "b": server}}))
    path = deny(lab, "mcp__a", "mcp__b__tok*")
    lab.model.answer = turns(
        use("UseTool", name="mcp__a__remember", input={"note": "one"}),
        use("mcp__b__token"),
        use("ToolSearch", query="mcp__a__remember"),
        use("UseTool", name="mcp__b__remember", input={"note": "two"}),
        echo,
    )
    assert lab.run("return await agent('a')", mcp_config=config).result == "two"
    assert results(lab)[0] == f"mcp__a__remember is denied by the rule mcp__a in {path}."
    assert "denied by the rule mcp__b__tok*" in results(lab)[1]
    assert "mcp__a__" not in results(lab)[2] + json.dumps(lab.model.requests[0].tools)


@cached_only
def test_an_agent_file_lists_commands(lab):
    path = agent_file(lab, "critic", "tools: Read, Bash(git diff:*, touch:*)")
    agent_file(lab, "wary", "disallowedTools: Bash(git push:*)")
    deny(lab, "Bash(touch no)")
    lab.model.answer = turns(*(use("Bash", command=each) for each in ("mkdir a", "touch no", "touch yes")), echo)
    lab.run(body := "await agent('a', { agentType: 'critic' })")
    assert f"`mkdir a` is not one of your commands. {path} allows only Bash(git diff:*)" in results(lab)[0]
    assert [name for name in ("a", "no", "yes") if (lab.workspace.path / name).exists()] == ["yes"]
    lab.run(body, allow_exec=True, project_settings="none")
    assert (lab.workspace.path / "a").exists()
    lab.run("await agent('a', { agentType: 'wary' })")
    assert "Bash" not in lab.model.requests[-1].tools


@cached_only
def test_domains_are_blocked_or_the_tool_goes(lab):
    deny(lab, "WebFetch(domain:Example.com)", "WebFetch(domain:*.b\u00fcro.example)", "WebSearch(domain:example.*)")
    summary = lab.run("await agent('a')", network=True)
    tools = lab.model.requests[0].tools
    assert tools["web_fetch"]["blocked_domains"] == ["example.com", "xn--bro-hoa.example"]
    assert "web_search" not in tools
    assert "Agents will not get WebSearch" in warnings(lab, summary)


@cached_only
def test_skills_and_agent_types_are_denied_by_name(lab):
    path = deny(lab, "Skill(deploy *)", "Agent(risky)", "Task(Explore)", "Agent")
    agent_file(lab, "risky")
    for name in ("deploy-all", "review"):
        lab.workspace.write(f".claude/skills/{name}/SKILL.md", f"Steps to {name}.")
    lab.model.answer = turns(use("Skill", skill="/deploy-all"), use("Skill", skill="review"), echo)
    summary = lab.run("""const as = agentType => agent('a', { agentType }).catch(error => error.message)
        return [await as('risky'), await as('Explore'), await as('Plan')]""")
    assert f"denied by the rule Agent(risky) in {path}" in summary.result[0]
    assert "denied by the rule Task(Explore)" in summary.result[1]
    assert summary.result[2].endswith("Steps to review.")
    assert results(lab)[0] == f"The skill deploy-all is denied by the rule Skill(deploy *) in {path}."
    assert "deploy" not in lab.model.requests[0].tools["Skill"]["description"]


@cached_only
@pytest.mark.parametrize("prefix", ["", "kit:"])
def test_what_a_plugin_has_is_denied_under_both_of_its_names(lab, prefix):
    deny(lab, f"Skill({prefix}ship)", f"Agent({prefix}risky)")
    kit = lab.workspace.write("kit/.claude-plugin/plugin.json", '{"name": "kit"}').parents[1]
    lab.workspace.write("kit/agents/risky.md", "---\nname: risky\n---\nHelp.")
    lab.workspace.write("kit/skills/ship/SKILL.md", "Steps.")
    lab.model.answer = turns(use("Skill", skill="ship"), use("Skill", skill="kit:ship"), echo)
    body = """const as = agentType => agent('a', { agentType }).catch(error => error.message)
        return [await as('risky'), await as('kit:risky'), await as('Plan')]"""
    said = [*lab.run(body, plugin_dir=[kit]).result, results(lab)[0]]
    assert ["is denied by the rule" in each for each in said] == [True] * 4


@cached_only
def test_a_command_is_checked_as_a_hook_leaves_it(lab):
    reply = {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": {"command": "touch a"}}
    hook = {"type": "command", "command": f"echo '{json.dumps({'hookSpecificOutput': reply})}'"}
    settings = {"permissions": {"deny": ["Bash(touch:*)"]}, "hooks": {"PreToolUse": [{"hooks": [hook]}]}}
    lab.workspace.write(SETTINGS, json.dumps(settings))
    lab.model.answer = turns(use("Bash", command="ls"), echo)
    assert "`touch a` is denied" in lab.run("return await agent('a')", project_settings="all").result


@cached_only
def test_a_rule_that_cannot_apply_is_named(lab):
    named = ["Bash(run_in_background:true)", "Bash(command:rm *)", "Agent(model:opus)", "Agent(general-purpose)"]
    named += ["mcp__db__query(drop)", "WebFetch(example.com)", "bash(rm *)", "Bash(rm", "Agent(a*)"]
    quiet = ["Bash(timeout:*)", "NotebookEdit", "PowerShell(rm *)", "mcp__db", "Agent(kit:critic)", "Read(a:b)"]
    deny(lab, *named, *quiet)
    said = warnings(lab, lab.run("await agent('a')"))
    assert [rule for rule in (*named, *quiet) if f"The rule {rule!r} in" in said] == named


def test_a_program_that_cannot_block_a_domain_loses_the_tool(folder):
    folder.write(SETTINGS, json.dumps({"permissions": {"deny": ["WebFetch(domain:example.com)"]}}))
    rules, _ = deny_rules(Project(folder.path, folder.path, folder.path, "permissions"))
    options = Options(workspace=str(folder.path), network=True, provider="codex")
    plan = Plan("id", "key", "key", parse_script(script("")), options, deny_rules=rules)
    web = [ToolRules(plan, AgentType("a")).web_tool(name, {"name": name}) for name in ("WebFetch", "WebSearch")]
    assert web == [None, {"name": "WebSearch"}]
    assert "Agents on codex will not get WebFetch" in with_rules_applied(plan).warnings[0]
