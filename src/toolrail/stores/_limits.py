"""The bounds of a store's cache, unless its constructor is given others."""

CACHE_ENTRIES = 10_000
CACHE_BYTES = 64 * 2**20
