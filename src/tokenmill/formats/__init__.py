"""Input and output formats, and the manifest."""
