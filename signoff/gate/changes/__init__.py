"""Previews: the rows that a database tool changed in its trial, and whether its real run changed the same.

`changeset` captures a run's rows. `marking` compares two trials to find the holes, from what `evidence`, `clocks`,
`codes`, `drawn` and `habits` know of them. `recheck` makes the preview and checks the real run, both through `digests`,
and `differences` explains a second question. `values`, `copies` and `sample` decide what people see of the rows.

Only `Preview` is offered here, so that listing approvals imports neither the sandbox nor SQLAlchemy.
"""

from signoff.gate.changes.preview import Preview

__all__ = ["Preview"]
