"""The first step of a night: finding the source's files and agreeing on their schema."""
