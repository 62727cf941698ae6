"""The before/after gate."""
