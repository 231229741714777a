"""The only code that waits, or starts threads and processes."""
