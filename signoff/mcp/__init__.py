"""MCP in both directions: other servers' tools as ours, and a preset's tools for other clients."""

from importlib.util import find_spec

from signoff.errors import install_hint

if find_spec("fastmcp") is None:
    raise ModuleNotFoundError(f"MCP needs an extra. {install_hint('mcp')}", name="fastmcp")

from signoff.mcp.client import McpTools, register_mcp_tools
from signoff.mcp.server import create_server, serve

__all__ = ["McpTools", "create_server", "register_mcp_tools", "serve"]
