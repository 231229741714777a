"""From annotations and docs to JSON Schema, and between JSON and Python values."""
