"""One module per command: its options, its API call, and its printed and JSON results."""
