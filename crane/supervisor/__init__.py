"""`crane run`: starts the app, and looks after each of its processes that uses OpenCL."""
