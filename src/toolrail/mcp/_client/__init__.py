"""Imports another server's tools. A call flows: importing -> client -> pool -> connection -> transports."""
