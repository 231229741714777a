"""Other servers' tools in a registry: client -> link (reconnects) -> connection -> transports."""
