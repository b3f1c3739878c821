"""`signoff token`."""

from typing import Annotated

import typer

from signoff.cli import output
from signoff.cli.options import database, options, require_database

app = typer.Typer(help="Create, list and revoke the server's tokens. Give each person their own.")


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="The person. Their decisions are recorded under this name.")],
    role: Annotated[
        list[str] | None, typer.Option(help="`approver` to decide, or a role that a policy names. Repeat it for more.")
    ] = None,
    tenant: Annotated[str | None, typer.Option(help="The only tenant that it sees and acts for.")] = None,
) -> None:
    """Print a new token. It is stored hashed, so this is the only time that it is shown.

    Without a role it can chat, and sees only its own threads.

    Examples:
      signoff token create sam
      signoff token create mei --role approver --role finance
      signoff token create kim --role approver --tenant acme
    """
    from signoff.server.tokens import create_token

    secret = create_token(database(), name, role or (), tenant)
    output.write(output.json_line(secret) if options.json else f"{secret}\n")


@app.command("list")
def list_() -> None:
    """List the tokens, without their secrets."""
    from signoff.server.tokens import list_tokens

    require_database()
    found = list_tokens(database())
    rows = [each.model_dump() | {"roles": ", ".join(each.roles)} for each in found]
    output.emit(found, (lambda: output.listing(rows, whole=["id"])) if found else "There are no tokens.")


@app.command()
def revoke(
    name: Annotated[str, typer.Argument(metavar="NAME_OR_ID", help="A person, or one token's id.")],
    tenant: Annotated[
        str | None, typer.Option(help="The person's tenant, if several have that name. '' is none.")
    ] = None,
) -> None:
    """Revoke all of a person's tokens, or one. Its browser logins and open streams end too."""
    from signoff.server.tokens import revoke_tokens

    require_database()
    revoked = revoke_tokens(database(), name, tenant)
    output.emit(revoked, "\n".join(f"Revoked {each.name}'s token {each.id}." for each in revoked))
