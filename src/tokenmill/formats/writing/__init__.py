"""Output: rows into numbered shards, in each format. Start at `shards`."""
