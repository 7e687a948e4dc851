"""Numbers about a step. `measurements` is the plain data that rules read; the rest produces it on our executor."""
