"""What carries a channel's bytes: shared memory, ZeroMQ and TLS."""
