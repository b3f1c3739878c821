"""The line that heads an approval. It goes to chat and mail, so it loses its secrets, and as little else as can be."""

import json
from collections.abc import Callable, Collection, Iterable
from contextlib import closing
from itertools import chain

from signoff.approvals import Proposal
from signoff.encoding import clean, dumps
from signoff.gate.approvals.judging import proposal_of
from signoff.gate.changes.preview import MASK
from signoff.logs import get_logger
from signoff.tools.tool import BoundTool

_SUMMARY_CHARS = 300
_SEARCHED_CHARS = 20_000
"""The search takes time for each secret and each character, so it reads only the start of a longer text."""
_LONGEST_ESCAPE = 12  # of one character, in a URL
_log = get_logger("signoff")

RowSecrets = Callable[[Collection[str]], Iterable[object]]
"""Gives the secrets of a call's rows, as `ChangedRows.secret_values` does."""


def summary_of(bound: BoundTool, proposal: Proposal | None = None, in_rows: RowSecrets = lambda _: ()) -> str | None:
    """The call's summary. If the tool's function fails, there is none."""
    if bound.tool.summary is None:
        return None
    try:
        text = clean(bound.tool.summary(proposal or proposal_of(bound)))
    except (Exception, SystemExit):
        _log.warning("The summary of a call of %r failed.", bound.tool.name, exc_info=True)
        return None
    # Before the line is folded and cut, after which a secret would no longer be found.
    line = " ".join(bound.ctx.secrets.hide_in_prose(_without_copies(text, bound, in_rows)).split())
    return line if len(line) <= _SUMMARY_CHARS else line[: _SUMMARY_CHARS - 1] + "…"


def _without_copies(text: str, bound: BoundTool, in_rows: RowSecrets) -> str:
    """A text without the secrets of the rows, the arguments and the context. One search, as one may hold another."""
    from signoff.gate.changes.copies import KnownSecrets, copy_hider, secret_values
    from signoff.gate.changes.scratch import Scratch
    from signoff.gate.sandbox.interface import Table

    is_cut = len(text) > _SEARCHED_CHARS
    text, planted = (text[:_SEARCHED_CHARS], set[str]()) if is_cut else _without_planted(text, bound)
    found: list[object] = []
    for given in filter(None, (bound.arguments.shown, bound.ctx.context)):
        cells = (dumps(value) if isinstance(value, dict | list) else value for value in given.values())
        found += secret_values(Table("arguments()", [*given], key=[]), [(*cells, None)], bound.ctx.secrets, planted)
    as_in_python = (repr(each)[1:-1] for each in found if isinstance(each, str))
    with closing(Scratch()) as scratch:
        known = KnownSecrets(chain(found, as_in_python, in_rows(planted)), scratch)
        text = copy_hider(known.found_in([text]))(text, MASK)
    return f"{text[: -1 - _LONGEST_ESCAPE * known.longest]}…" if is_cut else text  # it may end inside a secret


def _without_planted(text: str, bound: BoundTool) -> tuple[str, set[str]]:
    """Mask the numbers and phrases that an argument's text passes off as secrets, only where that text is quoted.

    A memo of `x://a:5000@b` must not hide an amount of 5000. Also gives those secrets, to be left out of the search.
    """
    from signoff.gate.changes.copies import leaves
    from signoff.gate.changes.values import may_hide_secrets, secrets_in

    secrets, planted = bound.ctx.secrets, set[str]()
    for given in sorted({*may_hide_secrets(leaves(bound.arguments.shown))}, key=len, reverse=True):
        found = {each for each in secrets_in(given, secrets) if " " in each or not any(map(str.isalpha, each))}
        planted |= found
        if found and (masked := secrets.hide_json(given)) != given:  # a URL's password is found wherever it stands
            for spell in (repr, json.dumps, dumps, str):
                text = text.replace(spell(given), spell(masked))
    return text, planted
