"""Fits a tool's JSON Schema to what one provider accepts."""
