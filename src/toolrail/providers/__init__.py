"""Each model API's wire format, as pure functions. No SDK is imported."""
