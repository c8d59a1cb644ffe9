"""The command `linmod`."""
