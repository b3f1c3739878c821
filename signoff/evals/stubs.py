"""Keeping an eval's calls from reaching the outside world."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from signoff.gate.toolbox import Toolbox
from signoff.persistence.database import Database
from signoff.tools.tool import Tool


class StubbedToolbox(Toolbox):
    """Gives a stub for each tool in `stubs`, and for each external one that is not `live`.

    A stub has the tool's schema and approval, and only returns a value. Tools are stubbed as they are found, and not
    beforehand, because `ctx.after_commit` may name one that the preset does not list.
    """

    def __init__(
        self, database: Database, given: Iterable[Any], stubs: Mapping[str, Any], live: Collection[str]
    ) -> None:
        super().__init__(database, given)
        self._stubs, self._live = stubs, live

    def find_for_preset(self, name: str) -> Tool:
        tool = super().find_for_preset(name)
        if name in self._live or (tool.effect != "external" and name not in self._stubs):
            return tool
        return dataclasses.replace(tool, func=lambda *args, **kwargs: self._stubs.get(name, "done"))
