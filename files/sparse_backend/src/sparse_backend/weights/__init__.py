"""Commands that look at a model's weights."""
