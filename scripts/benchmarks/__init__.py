"""One module per area. Each has `run(bench: harness.Bench)`."""
