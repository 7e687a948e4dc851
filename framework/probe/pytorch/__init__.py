"""Watching PyTorch.

`patches` hands the loop's calls to the `watcher`. It has the `census` name weights and optimizers, the `gauge` measure
each step, the `recorder` trace a few iterations, and `nans` find where a NaN began in the others.
"""
