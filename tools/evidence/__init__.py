"""The experiments of docs/transfer.md."""
