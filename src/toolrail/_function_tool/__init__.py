"""`FunctionTool` and call expressions: a front that only makes `ToolCall`s."""
