"""Makes PyTorch's tools work on sharded parameters. Other tensors pass through unchanged."""
