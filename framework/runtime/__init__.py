"""Running programs on torch tensors. Importing this package does not import torch; running does."""
