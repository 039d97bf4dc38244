"""The part of `crane vm-migrate` that the host runs inside the guest."""
