"""Readers of network measurements: ping logs, tables of delays, iperf3's JSON and Mahimahi's traces."""
