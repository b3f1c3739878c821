"""`signoff mcp`."""

from typing import Annotated

import typer

from signoff.cli import arguments, output
from signoff.cli.options import options, pipeline


def mcp(
    apid: Annotated[str, typer.Argument(metavar="APID", help="A stored preset, or `sql`.")],
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Serve HTTP on 127.0.0.1, in place of stdio.")
    ] = None,
    user: arguments.User = None,
    tenant: arguments.Tenant = None,
    context: arguments.Context = None,
) -> None:
    """Serve a preset's tools to an MCP client. Gated calls wait in the approvals inbox, and run once approved.

    Examples:
      signoff mcp shop
      signoff --db music.sqlite mcp sql
      signoff --app tools.py mcp support --port 8765
      signoff mcp shop --user sam --tenant acme --context '{"locale": "de"}'
    """
    if options.json and port is None:
        raise typer.BadParameter("standard output carries the protocol, so leave it out.", param_hint="--json")
    output.require_extra("mcp", "fastmcp")
    from signoff.mcp.server import create_server, serve

    given = arguments.json_object("--context", context)
    server = create_server(pipeline(), apid, user=user, tenant=tenant, context=given)
    if port is not None:
        output.note(f"Starting {apid} at http://127.0.0.1:{port}/mcp. Ctrl-C stops it.")
    serve(server, port=port)
