"""`crane selftest`: runs the self-checking programs of tests/programs on a user's own device."""
