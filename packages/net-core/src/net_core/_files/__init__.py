"""Configs, checkpoints and recordings: between an engine and the formats of `net_wire`."""
