"""Plain data and errors. Imports nothing else of toolrail."""
