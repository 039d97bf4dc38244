"""Live migration of a QEMU guest whose apps are using a GPU. `guest/` runs inside it."""
