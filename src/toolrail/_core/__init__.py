"""The executor, and the pipeline that runs each call through its tool's chain of policies."""
