"""Parameters as DTensors on a group's mesh, and what the ranks must agree on about them."""
