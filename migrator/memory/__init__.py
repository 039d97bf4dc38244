"""Copies device memory from a source to a sink. Either may be a worker or a file."""
