"""What is demanded of a backend. Nothing here imports torch."""
