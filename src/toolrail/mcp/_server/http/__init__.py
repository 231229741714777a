"""Streamable HTTP: app -> access -> the direct path, or else the SDK's transport."""
