"""Speed and memory, measured through the interfaces that users call."""
