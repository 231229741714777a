"""Rebuilds whole replies from the pieces that streams send."""
