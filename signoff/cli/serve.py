"""`signoff serve`."""

import os
import socket
from typing import TYPE_CHECKING, Annotated

import typer

from signoff.cli import output
from signoff.cli.options import command_line, database_name, pipeline
from signoff.errors import InvalidInputError

if TYPE_CHECKING:
    from signoff.pipeline.pipeline import AgentPipeline


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, put TLS in front.")
    ] = "127.0.0.1",
    webhook: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="SIGNOFF_WEBHOOK_URL",
            help="Post approvals, decisions and outcomes there, signed with $SIGNOFF_WEBHOOK_SECRET.",
        ),
    ] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            envvar="SIGNOFF_NOTIFY_URL",
            help="Send each approval's summary and link to this Apprise URL, such as slack://... Repeat it for more.",
        ),
    ] = None,
    public_url: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="SIGNOFF_PUBLIC_URL", help="Where approvers open the console, for links."),
    ] = None,
    workers: Annotated[
        bool, typer.Option("--workers", help="Hand new turns to `signoff worker` processes. It needs PostgreSQL.")
    ] = False,
) -> None:
    """Serve the approvals inbox and the HTTP API, and resume every run that is decided or has lost its process.

    The first start makes a token for `admin`, an approver, and prints a link that logs in with it.

    Examples:
      signoff --app shop.py serve
      signoff --app shop.py serve --port 9000 --webhook https://example.com/signoff
      signoff --app shop.py serve --notify slack://TokenA/TokenB/TokenC --public-url https://signoff.example.com
    """
    output.require_extra("server", "fastapi", "jinja2", "uvicorn")
    import uvicorn

    from signoff.server import Notifier, Webhook, create_app
    from signoff.server.tokens import create_token, list_tokens
    from signoff.server.users import APPROVER

    announce = Webhook(webhook, os.environ.get("SIGNOFF_WEBHOOK_SECRET", "")) if webhook else None
    served = pipeline()
    with _listen(host, port) as listener:
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}/"
        notifier = Notifier(notify, public_url or url) if notify else None
        app = create_app(served, webhook=announce, notify=notifier, workers=workers)
        # After the `#`, the token reaches no log and no other site.
        link = (
            None if list_tokens(served.database) else f"{url}#token={create_token(served.database, 'admin', APPROVER)}"
        )
        lines = [f"Serving on {url}", link and f"Log in as admin with this link, which is shown only once:\n  {link}"]
        lines.append(f"To let a person in: {command_line('token', 'create', 'NAME', '--role', APPROVER)}")
        if notify and not public_url:
            lines.append(f"Notices link to {url}. If approvers use another address, give --public-url.")
        if not _has_agents(served):
            lines.append(
                f"There is no agent to chat with, since {database_name()} has no stored preset. Approvals still work.\n"
                f"Give another --db, or store one: {command_line('presets', '--help', with_app=False)}\n"
                "To try a made-up shop, run `signoff demo`, which prints the command that serves it."
            )
        output.emit({"url": url, "login_url": link}, "\n".join(filter(None, lines)))
        config = uvicorn.Config(app, log_level="warning", server_header=False, ws="none", timeout_graceful_shutdown=10)
        uvicorn.Server(config).run([listener])


def _has_agents(served: "AgentPipeline") -> bool:
    from signoff.crm.managers.settings import AgentPresetManager

    return bool((served.runner.resolver.manager or AgentPresetManager(served.database)).list_agent_preset())


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        message = f"Cannot listen on {host}, port {port}: {error.strerror}."
        raise InvalidInputError(message, hint="Give another --port or --host.") from None
    # Connections inherit it. Without it a short event can wait 40 ms for the acknowledgement of the one before.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
