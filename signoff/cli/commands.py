"""The table of commands. It holds each one's summary, so that `signoff --help` imports none of them."""

# Section of the help -> command -> ("module in signoff.cli:function or Typer app", summary)
SECTIONS: dict[str, dict[str, tuple[str, str]]] = {
    "Talk to an agent": {
        "demo": ("demo:demo", "See a refund paused, approved and resumed. Needs no key."),
        "run": ("running:run", "Run one turn."),
        "chat": ("chat:chat", "Talk to an agent, and decide its approvals."),
    },
    "Decide and go on": {
        "approvals": ("approvals:app", "List, show, approve and reject calls."),
        "resume": ("running:resume", "Go on with a thread's unfinished run."),
        "cancel": ("running:cancel", "End a thread's unfinished run."),
        "recover": ("running:recover", "Resume every run that is decided or lost its process."),
        "undo": ("receipts:undo", "Ask for the reverse of a committed write."),
    },
    "Look back": {
        "receipts": ("receipts:app", "List, show and export what was written."),
        "runs": ("history:runs", "List runs."),
        "usage": ("history:usage", "Sum tokens and cost."),
        "replay": ("traces:replay", "Show a run or a trace file as a conversation."),
        "trace": ("traces:trace", "Write a run's events as JSON Lines."),
        "graph": ("graph:graph", "Print a preset's graph as Mermaid."),
        "eval": ("eval:evaluate", "Score an agent on a file of cases."),
    },
    "Set up": {
        "presets": ("presets:app", "List, edit, import and export presets."),
        "llm": ("llm:app", "List, edit, import and export the models' levels."),
        "crm": ("crm:app", "Import, export and search the CRM's data."),
        "db": ("db:app", "Back the database up, or move it to PostgreSQL."),
        "delete-thread": ("running:delete_thread", "Erase a conversation."),
        "prune": ("receipts:prune", "Erase old rows, arguments and conversations."),
    },
    "Serve": {
        "serve": ("serve:serve", "Serve the approvals inbox and the HTTP API."),
        "token": ("tokens:app", "Create, list and revoke the server's tokens."),
        "studio": ("studio:studio", "Serve the presets to LangGraph Studio."),
        "worker": ("worker:worker", "Run submitted turns, on PostgreSQL."),
        "mcp": ("mcp:mcp", "Serve a preset's tools to an MCP client."),
    },
}
