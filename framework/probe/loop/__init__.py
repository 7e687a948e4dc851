"""The training loop, in any framework.

An `attachment` hands the loop's calls to the `watcher`. It has the `census` name weights and optimizers, the `gauge`
measure each step, and the `tracer` record the few iterations for which the `switch` turns it on. What they need to
know of tensors, modules and optimizers, they ask a `backend`.
"""
