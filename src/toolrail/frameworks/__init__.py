"""An executor's tools inside agent frameworks: `pydantic_ai`, `openai_agents` and `langchain`."""
