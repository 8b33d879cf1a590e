"""A fitted model: encoders, terms and an intercept. Nothing here knows how one is learned."""
