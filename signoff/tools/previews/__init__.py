"""Previews: the rows that a database tool changed in its trial, and whether its real run changed the same."""

from signoff.tools.previews.comparing import differences
from signoff.tools.previews.effects import Effect, Preview, observe
from signoff.tools.previews.marking import needs_second_trial, previews_of

__all__ = ["Effect", "Preview", "differences", "needs_second_trial", "observe", "previews_of"]
