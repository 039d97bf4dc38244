"""The name by which the shims in released checkpoints start the fallback supervisor."""
