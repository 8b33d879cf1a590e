"""The default structure: counted terms and residual terms, grown side by side and blended on held-out rows.

A constant marked *tuned* was chosen from a few values, each about twice the last, by log loss and time on validation
rows: a fifth of the training part of each of some thirty public and generated tables. Any other is a limit on
memory or time, or says where it comes from.
"""
