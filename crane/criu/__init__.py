"""Checkpoints of a whole job: its processes through CRIU, and its OpenCL state through Crane."""
