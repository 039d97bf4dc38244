"""What the scanners say when they cannot tell."""

UNREADABLE = "(unknown: the program could not be read)"
"""Stands for the variables of a program that cannot be shown to have none."""
