"""Turns PyTorch code into graphs of the `tpo` dialect."""
