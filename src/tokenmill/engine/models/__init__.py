"""The kernels that turn words into tokens."""
