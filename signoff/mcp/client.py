"""Another server's tools, registered as ours."""

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fastmcp.client.transports import ClientTransport, StdioTransport, StreamableHttpTransport, infer_transport
from mcp import types

from signoff import limits
from signoff.errors import InvalidInputError
from signoff.mcp.connection import Connection
from signoff.tools.definition import Tool, ToolOptions, define_tool, tool_registry


class McpToolError(Exception):
    """The server ran the tool and reported an error."""


@dataclass(frozen=True)
class McpTools:
    """The tools of one server. Their session lasts until `close`, the end of a `with` block, or the process's end."""

    names: list[str]
    """As registered, for a preset's `tools`."""
    _connection: Connection = field(repr=False)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass
class _Remote:
    """A tool's function."""

    server: Any = field(repr=False)
    connection: Connection
    name: str
    reads: bool = False
    timeout: float | None = None

    def __call__(self, /, **arguments: Any) -> Any:
        if self.reads:
            return _value(self.connection.read(self.name, arguments, self.timeout))
        return _value(self.connection.act(self.name, arguments))


def register_mcp_tools(
    server: Any,
    *,
    prefix: str = "",
    only: Collection[str] | None = None,
    options: Mapping[str, ToolOptions] | None = None,
    trust_hints: bool = False,
) -> McpTools:
    """Connect to an MCP server and register its tools, all or none, as external and gated.

    `server` is a URL, a command as a list, an `mcpServers` dict, or a FastMCP transport or server. `only` and `options`
    go by the server's own names. With `trust_hints`, a tool that the server calls read-only runs unasked.
    """
    connection = Connection(_transport(server))
    try:
        offered = {remote.name: remote for remote in connection.list_tools()}
        if unknown := {*(only or ()), *(options or ())} - offered.keys():
            raise InvalidInputError(
                f"The MCP server has no tool {min(unknown)!r}.", hint=f"It has: {', '.join(offered) or 'none'}."
            )
        tools: dict[str, Tool] = {}
        for remote in offered.values() if only is None else (offered[name] for name in dict.fromkeys(only)):
            name = _name(prefix + remote.name)
            if name in tools or _belongs_to_another(name, server):
                raise InvalidInputError(
                    f"The MCP server's tool {remote.name!r} would replace the tool {name!r}.",
                    hint="Give a prefix, or leave it out with `only`.",
                )
            hinted = trust_hints and remote.annotations is not None and remote.annotations.read_only_hint
            settings: ToolOptions = {"effect": "read" if hinted else "external", **(options or {}).get(remote.name, {})}
            tools[name] = _define(name, remote, _Remote(server, connection, remote.name), settings)
    except BaseException:
        connection.close()
        raise
    for name, defined in tools.items():
        tool_registry.register(name, defined)
    return McpTools(list(tools), connection)


def _transport(server: Any) -> ClientTransport:
    if isinstance(server, list | tuple) and server:
        return StdioTransport(str(server[0]), [str(part) for part in server[1:]])
    try:
        transport: ClientTransport = infer_transport(server)
    except ValueError:
        raise InvalidInputError(
            "That is not an MCP server.",
            hint="Give a URL, a command such as ['python', 'server.py'], or an mcpServers dict.",
        ) from None
    if transport is not server and isinstance(transport, StreamableHttpTransport):
        transport.max_sse_event_size = 4 * limits.MAX_RESULT_CHARS  # its default of 1 MB would lose a longer reply
    return transport


def _define(name: str, remote: types.Tool, func: _Remote, settings: ToolOptions) -> Tool:
    if settings["effect"] == "database":
        raise InvalidInputError(
            f"{name!r} runs on an MCP server, where it cannot be previewed or rolled back.", hint="Leave it external."
        )
    described: ToolOptions = {"description": remote.description or "", "parameters": remote.input_schema, **settings}
    defined = define_tool(func, name=name, **described)
    func.reads, func.timeout = defined.effect == "read", defined.timeout
    return defined


def _name(wanted: str) -> str:
    """MCP allows dots and 128 characters in a name, and model providers do not."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", wanted)
    if len(name) <= 64 and wanted.isascii():
        return name
    return f"{name[:55]}_{hashlib.sha256(wanted.encode()).hexdigest()[:8]}"


def _belongs_to_another(name: str, server: Any) -> bool:
    known = tool_registry.get(name)
    if known is None:
        return False
    return not (isinstance(known.func, _Remote) and (known.func.connection.closed or known.func.server == server))


def _value(result: types.CallToolResult) -> Any:
    text = "\n".join(map(_text, result.content))
    if result.is_error:
        raise McpToolError(text or "The server gave no reason.")
    structured = result.structured_content
    if structured is None:
        return text
    # Servers wrap a value that is not an object in one.
    return structured["result"] if isinstance(structured, dict) and structured.keys() == {"result"} else structured


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[link: {block.uri}]"
    if isinstance(block, types.EmbeddedResource):
        return getattr(block.resource, "text", f"[binary content left out: {block.resource.uri}]")
    return f"[{block.type} left out: {block.mime_type}]"
