"""The steps that a call passes through on its way to the function."""
