"""One module for each API: its tool list, its replies and the answers to them."""
