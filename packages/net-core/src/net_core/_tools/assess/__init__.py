"""Whether a fleet's streams meet their targets on a network. Start at `study.py`."""
