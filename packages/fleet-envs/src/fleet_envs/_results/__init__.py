"""Evaluated episodes, their statistics and pictures, and the folders that hold them."""
