"""Plans as differentiable PyTorch operators: what `Function` is built from."""
