"""One module at a time, with no app running."""
