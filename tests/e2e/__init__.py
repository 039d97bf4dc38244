"""Real apps, workers and drivers, through the commands and the Python interface."""
