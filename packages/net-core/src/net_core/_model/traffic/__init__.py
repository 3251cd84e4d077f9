"""What robots send, and the queues in which it waits."""
