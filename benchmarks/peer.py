"""Has Claude Code run a workflow script, for comparison."""

import socket
import sys

import scratch  # noqa: F401

from support.model import say, use

PEER_SETTINGS = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_WORKFLOW_MAX_CONCURRENT_AGENTS": "16"}


def peer_command(program):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run the peer with no network but loopback. docs/performance.md has the command.")
    return [program, "-p", "Use a workflow.", "--allowedTools", "Workflow,Bash,Read,Write,Edit"]


def is_peers_own(request):
    """Whether the request comes from the session that starts the script, and not from one of the script's agents."""
    return "Workflow" in request.tools


def start_workflow(request, path):
    return say("done") if request.turn else use("Workflow", scriptPath=str(path))
