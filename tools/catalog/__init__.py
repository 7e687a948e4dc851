"""Writes the op catalog of the installed Paddle. Runs on Python 3.7 too, which Paddle 1.8 needs."""
