"""Layer 6: the entry points, and the objects that bind the statistics to names."""
