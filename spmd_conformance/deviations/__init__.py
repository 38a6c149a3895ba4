"""Known deviations: the file format, the bundled files, and which of them cover a failure."""
