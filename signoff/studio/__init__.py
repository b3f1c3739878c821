"""Serving presets to LangGraph Studio, on the same threads and approvals that Python sees."""

from signoff.studio.ids import studio_id

__all__ = ["studio_id"]
