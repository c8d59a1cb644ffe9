"""Matplotlib figures. They need no display and leave pyplot alone."""
