"""The conversation with a model: the tool list, answering a reply, paused turns and the agent loop."""
