"""What `net-core replay` finds out about a recording."""
