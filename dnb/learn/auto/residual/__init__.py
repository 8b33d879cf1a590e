"""Residual terms: small tables of yes/no cuts, fitted by counting gradients in place of ones."""
