"""Runs a spec on a device: the engine, the state's schema and the parameters."""
