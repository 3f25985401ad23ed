"""Whole runs with schemas that the API would refuse."""

import json
import sys
from pathlib import Path

from support.lab import cached_only
from support.model import deliver, say, turns, use_all
from support.schema_rules import fault_in_tool

SERVER = str(Path(__file__).parents[1] / "support/odd_mcp_server.py")
TEXT = {"type": "string"}
SCHEMAS = {
    "plain": {"type": "object", "properties": {"value": TEXT}},
    "keys": {"type": "object", "properties": {"$filter": TEXT, "value": {"type": "object"}}},
    "either": {"type": "object", "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "old": {"properties": {"a": {**TEXT, "required": True}, "b": "string"}, "required": True},
    "none": None,
    **{name: {"type": "object"} for name in ("a.b", "a b", "é" * 80, "é" * 81)},
}


def run_with_server(lab, *calls, description="A tool."):
    listed = [{"name": name, "description": description, "inputSchema": schema} for name, schema in SCHEMAS.items()]
    server = {"command": sys.executable, "args": [SERVER, json.dumps(listed)]}
    file = lab.workspace.write(".mcp.json", json.dumps({"mcpServers": {"odd": server}}))
    lab.model.answer = turns(use_all(*calls), say("done"))
    assert lab.run("return await agent('a')", mcp_config=file).result == "done"
    last = lab.model.requests[-1]
    assert list(filter(None, map(fault_in_tool, last.tools.values()))) == []
    return last.tools, [json.loads(result["content"]) for result in last.results]


@cached_only
def test_a_script_gets_its_own_keys_and_its_own_checks(lab):
    schema = {"type": "object", "properties": {"root cause": {"pattern": r"^\p{L}+$"}}, "required": ["root cause"]}
    lab.model.answer = turns(deliver({"value": {"root cause": "1"}}), deliver({"answer": {"root cause": "é"}}))
    assert lab.run(f"return await agent('a', {{ schema: {json.dumps(schema)} }})").result == {"root cause": "é"}
    last = lab.model.requests[-1]
    assert fault_in_tool(last.tools["StructuredOutput"]) is None
    assert "does not match" in last.results[0]["content"]


@cached_only
def test_each_tool_of_a_server_is_offered_and_gets_its_own_keys(lab):
    tools, heard = run_with_server(
        lab,
        ("mcp__odd__plain", {"value": "x"}),
        ("mcp__odd__keys", {"value_0": {"$filter": "x"}}),
        ("mcp__odd__either", {"value": '{"a": 1}'}),
        ("mcp__odd__old", {"a": "x"}),
    )
    assert heard == [["plain", {"value": "x"}], ["keys", {"$filter": "x"}], ["either", {"a": 1}], ["old", {"a": "x"}]]
    assert (sum("__" in name for name in tools), "ToolSearch" in tools) == (len(SCHEMAS), False)
    assert tools["mcp__odd__plain"]["input_schema"] == SCHEMAS["plain"]
    assert tools["mcp__odd__keys"]["input_schema"]["properties"] == {"value_0": SCHEMAS["keys"]}
    assert tools["mcp__odd__old"]["input_schema"]["required"] == ["a"]


@cached_only
def test_calls_that_follow_an_earlier_preamble_still_reach_the_server(lab):
    """It had odd keys at the top, and left a schema with `anyOf` at its root to ToolSearch."""
    _, heard = run_with_server(
        lab,
        ("mcp__odd__keys", {"value": {"a": 1}}),
        ("ToolSearch", {"query": "mcp__odd__either"}),
        ("UseTool", {"name": "mcp__odd__either", "input": {"a": 1}}),
    )
    assert [heard[0], heard[2]] == [["keys", {"value": {"a": 1}}], ["either", {"a": 1}]]
    assert heard[1]["input_schema"] == SCHEMAS["either"]


@cached_only
def test_a_search_shows_the_servers_own_schema_which_usetool_follows(lab):
    tools, (found, *heard) = run_with_server(
        lab,
        ("ToolSearch", {"query": "mcp__odd__keys"}),
        ("UseTool", {"name": "mcp__odd__keys", "input": {"$filter": "x"}}),
        ("UseTool", {"name": "mcp__odd__keys", "input": '{"$filter": "x"}'}),
        description="A tool. " * 200,
    )
    assert ("mcp__odd__keys" in tools, found["input_schema"]) == (False, SCHEMAS["keys"])
    assert heard == [["keys", {"$filter": "x"}]] * 2
