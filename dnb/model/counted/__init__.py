"""The counts that travel beside a model, and how its terms follow from them."""
