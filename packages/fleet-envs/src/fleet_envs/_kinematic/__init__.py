"""The simulator whose robots move as they are told."""
