"""Which rows are related, so that none is held out from another: by a key, by a period, or as copies."""
