"""The `net-core` command, and what is behind it."""
