"""A model for the sample shop that needs no key: `ScriptedModel(shopkeeper)`, or `--app signoff.demo.scripted`."""

from signoff.demo.script import shopkeeper

__all__ = ["shopkeeper"]
