"""The ways to run a traced step. Each is a `Kernel`, which advances the state in place."""
