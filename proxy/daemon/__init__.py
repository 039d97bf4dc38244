"""`crane serve`."""
