"""Layer 4: passes over a source. Each maps its batches to something small, and merges those."""
