"""Layer 2: text to terms, and terms with a schema to a frozen design. Nothing is run as Python."""
