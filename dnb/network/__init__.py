"""From counts to a model: codings, structure, terms and scores."""
