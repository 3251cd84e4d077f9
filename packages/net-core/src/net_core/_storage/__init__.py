"""Checkpoints, state dicts and recordings."""
