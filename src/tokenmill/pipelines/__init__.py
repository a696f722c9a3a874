"""Run a whole job from Python: in a pool of processes, on a Beam runner, or as one task of an array job."""
