"""A site at L2: several cells, their channels and other users. Start at `attachment.py` and `mac.py`."""
