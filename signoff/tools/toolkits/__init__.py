"""Ready-made tools. A preset can name any of them without registering it."""

READY_MADE: dict[str, str] = {
    "calculate": "signoff.tools.toolkits.math",
}
"""The module that holds each tool, as an attribute of the same name. It is imported on first use."""
