"""What every other part uses: errors, the log, units, paths, and the C utilities."""
