"""The backend protocol, and one adapter per backend."""
