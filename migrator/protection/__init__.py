"""Restore points and the standby of a running app, and its recovery from them."""
