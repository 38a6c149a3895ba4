"""What a test is made of: inputs, a body and demands, and how they run on a backend."""
