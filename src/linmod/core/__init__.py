"""Layer 1: cross-products and their solution. Arrays in and out; no frames, text or files."""
