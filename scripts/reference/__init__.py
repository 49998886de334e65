"""Comparisons with the reference implementations. `make parity` installs what they need."""
