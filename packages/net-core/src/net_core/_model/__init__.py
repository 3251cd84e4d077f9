"""The network model, one stage a module, written once for all backends. Start at `spec.py`."""
