"""What a model is shown, and its replies: the tool list, a reply's calls, pausing, and the agent loop."""
