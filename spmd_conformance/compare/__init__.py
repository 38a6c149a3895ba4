"""What programs observe, and how two observations are compared."""
