"""Turns Python types into JSON Schema."""
