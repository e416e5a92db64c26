"""Writes traced operators as ops of the `tpo` dialect, and the rest as custom calls."""
