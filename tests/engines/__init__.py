"""The real outside engines: CRIU, Slurm, QEMU and libvirt."""
