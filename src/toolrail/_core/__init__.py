"""The one way in: builds each tool's chain of policies and sends calls down it."""
