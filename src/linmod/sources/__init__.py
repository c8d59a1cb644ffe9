"""Layer 3: frames, arrays, files and functions all become batches of columns."""
