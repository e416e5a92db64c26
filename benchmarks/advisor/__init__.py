"""Compares the advisor with published measurements. docs/accuracy.md has the method."""
