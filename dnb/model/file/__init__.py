"""The model file, and the migration of earlier formats."""
