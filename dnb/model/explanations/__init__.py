"""What a model does, and why it predicted what it did."""
