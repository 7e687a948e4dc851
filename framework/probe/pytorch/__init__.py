"""Watching PyTorch: its side of each part of `loop`. `patches` is where it begins."""
