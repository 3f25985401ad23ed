"""An MCP server that no SDK keeps in line. It lists the tools in its argument, and answers each call with the call."""

import json
import sys

for request in map(json.loads, sys.stdin):
    match request["method"]:
        case "initialize":
            about = {"name": "odd", "version": "1"}
            answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
        case "tools/list":
            answer = {"result": {"tools": json.loads(sys.argv[1])}}
        case "tools/call":
            text = json.dumps([request["params"]["name"], request["params"]["arguments"]])
            answer = {"result": {"content": [{"type": "text", "text": text}]}}
        case _:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
