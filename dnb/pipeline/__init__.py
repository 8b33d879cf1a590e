"""A night's work, step by step: ingest, train, evaluate, publish and score. It runs with or without Prefect."""
