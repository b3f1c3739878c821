"""The table of commands. It holds each one's summary, so that `signoff --help` imports none of them."""

# Section of the help -> command -> ("module in signoff.cli:function or Typer app", summary)
SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "Talk to an agent": {
        # TALK
    },
    "Decide and go on": {
        # DECIDE
    },
    "Look back": {
        "graph": ("graph:graph", "Print a preset's graph as Mermaid."),
    },
    "Set up": {
        "crm": ("crm:app", "Import, export and search the CRM's data."),
        # SETUP
    },
    "Serve": {
        "mcp": ("mcp:mcp", "Serve a preset's tools to an MCP client."),
        # SERVE
    },
}
