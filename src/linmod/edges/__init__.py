"""Layer 7: text, plots, pages, the command and other libraries. They format or forward, and hold no statistics."""
