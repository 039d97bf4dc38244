"""Pools: which devices an app may use, what they cost, and which of them is best now."""
