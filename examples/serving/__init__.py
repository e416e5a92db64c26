"""A small serving engine on tpo. docs/serving.md walks through it."""
