"""Edits to the user's source. A rule names a remedy, and the remedy finds the ranges to replace."""
