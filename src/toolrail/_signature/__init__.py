"""Reads a callable: its signature, annotations, docstring and stubs."""
