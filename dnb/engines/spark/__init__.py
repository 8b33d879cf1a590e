"""Running passes on Spark."""
