"""Each job, as a list of stages."""
