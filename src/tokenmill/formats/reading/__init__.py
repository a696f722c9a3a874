"""Input: list files, plan chunks, and read a chunk as Arrow batches. Start at `plan` and `read`."""
