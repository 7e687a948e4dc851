"""Ops: their protos, kernels and grad makers, and what Paddle's catalogs say of those that we cannot run."""
