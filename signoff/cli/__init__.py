"""The `signoff` command. `commands.py` lists the commands, and each one's module is imported only when it is used."""

from signoff.cli.entry import invoke, main

__all__ = ["invoke", "main"]
