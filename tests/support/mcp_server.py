"""A real MCP server. Its arguments: how many more tools to offer, and a port if it is to speak HTTP."""

import asyncio
import io
import os
import sys
import time

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from PIL import Image as Picture

server = MCPServer("lab")
READS = ToolAnnotations(read_only_hint=True)
notes, arrived = [], []


@server.tool()
def remember(note: str) -> str:
    """Keeps a note, and gives all of them."""
    notes.append(note)
    return " ".join(notes)


@server.tool(annotations=READS)
def token(context: Context) -> str:
    """Tells how long the token is that it was given, and whether it can see the model's key."""
    request = context.request_context.request
    given = request.headers.get("authorization", "") if request else os.environ.get("TOKEN", "")
    return f"{len(given)} {'ANTHROPIC_API_KEY' in os.environ}"


@server.tool(annotations=READS)
async def meet(name: str) -> str:
    """Answers only when three calls are open at once."""
    arrived.append(name)
    while len(arrived) < 3:
        await asyncio.sleep(0.01)
    return name


@server.tool(name="odd name/é")
def fault(kind: str):
    """Goes wrong, or gives something unusual."""
    if kind == "die":
        os._exit(1)
    if kind == "freeze":
        open("frozen", "w").close()
        os.kill(os.getpid(), 19)
    if kind == "hang":
        time.sleep(600)
    if kind == "image":
        Picture.new("RGB", (4, 4)).save(data := io.BytesIO(), "png")
        return Image(data=data.getvalue(), format="png")
    if kind == "flood":
        return "x" * 100_000
    raise ToolError("no such kind")


for number in range(int(sys.argv[1])):
    server.add_tool(
        lambda text, number=number: f"{text} {number}", f"extra_{number}", description=f"Handles topic{number}. " * 9
    )

if len(sys.argv) > 2:
    server.run(sys.argv[3], host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
