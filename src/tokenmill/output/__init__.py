"""An output folder: its manifest, receipts, rejects and lock, and resuming, checking and reading it back."""
