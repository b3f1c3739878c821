"""An MCP server on the official SDK. It serves stdio, or HTTP on the port given."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("notes", log_level="CRITICAL")
notes = []


@server.tool(name="notes.add")
def add(text: str, times: int = 1) -> list[str]:
    """Add a note."""
    if not text:
        raise ToolError("A note cannot be empty.")
    notes.extend([text] * times)
    return notes


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def pid() -> int:
    return os.getpid()


@server.tool()
def picture():
    return ["A dot:", Image(data=b"made up", format="png")]


@server.tool()
def crash_once(path: str) -> str:
    first = not Path(path).exists()
    with open(path, "a") as log:
        log.write("ran\n")
    if first:
        os._exit(1)
    return "survived"


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
