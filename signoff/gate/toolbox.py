"""The tools that a gate has, by name."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from signoff.errors import InvalidInputError, MissingToolError, NotFoundError
from signoff.gate.receipts import UNDO
from signoff.gate.rounds import Round
from signoff.persistence.database import Database

if TYPE_CHECKING:
    from signoff.tools.tool import Tool


class Toolbox:
    """The tools that were given, and unless they are the `only` ones, the registered and ready-made ones too.

    The code that defines tools is imported on first use, since listing and deciding approvals do without it.
    """

    def __init__(self, database: Database | None, given: Iterable[Any] = (), *, only: bool = False) -> None:
        if isinstance(given, str) or callable(given):
            raise InvalidInputError("`tools` takes a list.", hint="Write tools=[my_tool].")
        self._database, self._only = database, only
        self._given: dict[str, Tool] = {}
        for source in given:
            from signoff.tools.definition import define_tool, find_tool

            tool = find_tool(source) if isinstance(source, str) else define_tool(source)
            if self._given.setdefault(tool.name, tool) != tool:
                raise InvalidInputError(f"Two tools are named {tool.name!r}.", hint="Give one of them another `name`.")

    def offered(self) -> "list[Tool]":
        """The tools to show a model. A ready-made one is among them only if it was given by name."""
        from signoff.tools.definition import tool_registry

        return list((self._given if self._only else tool_registry.list() | self._given).values())

    def find(self, name: str) -> "Tool":
        """The tool, ready to run on the database, or `MissingToolError`."""
        if name == UNDO:
            from signoff.gate.receipts.undo import TOOL

            return TOOL
        if self._only and name not in self._given:
            known = f"Its tools are: {', '.join(self._given) or 'none'}."
            raise MissingToolError(f"This gate has no tool {name!r}.", hint=known)
        return self.find_for_preset(name)

    def finder(self, round: Round) -> "Callable[[str], Tool]":
        """How a round's tools are found. A preset or another tool chose those of a run and of a follow-up."""
        return self.find_for_preset if round.run_id or round.follows else self.find

    def find_for_preset(self, name: str) -> "Tool":
        """As `find`, but a preset may always name a registered or ready-made tool."""
        from signoff.tools.definition import find_tool

        try:
            tool = self._given.get(name) or find_tool(name)
        except NotFoundError as error:
            raise MissingToolError(error.message, hint=error.hint) from None
        if tool.setup and self._database:
            tool.setup(self._database)
        return tool
