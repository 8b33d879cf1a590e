"""Logging the nights to MLflow."""
