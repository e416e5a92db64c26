"""Runs a model's code under `torch.export`, with a symbolic token count."""
