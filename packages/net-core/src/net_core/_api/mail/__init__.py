"""Payloads, and the mailboxes that carry them."""
