"""`net-core serve`: a listener that admits clients, and a process with one engine for each of them."""
