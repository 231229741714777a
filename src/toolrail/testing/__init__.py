"""Helpers for testing code that uses toolrail."""

from toolrail.testing._scripted import ScriptedModel

__all__ = ["ScriptedModel"]
