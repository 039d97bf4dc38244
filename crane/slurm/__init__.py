"""A Slurm partition as a member of a pool. Slurm does all the scheduling."""
