"""Watching PyTorch.

`patches` hands the loop's calls to the `watcher`. It has the `census` name weights and optimizers, the `gauge` measure
each step, and the `recorder` trace the few iterations for which the `switch` turns it on.
"""
