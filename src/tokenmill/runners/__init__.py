"""The ways to run a stage's chunks: a pool of processes, a Beam runner, or one task of an array job."""
