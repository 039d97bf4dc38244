"""The public functions, which `crane` exports and the command line calls."""
