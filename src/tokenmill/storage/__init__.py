"""Local and remote files, with retries, and with credentials kept out of messages."""
