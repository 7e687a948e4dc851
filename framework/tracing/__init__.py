"""One eager PyTorch step as a Program.

`recorder` sees every aten op and writes it on a `tape`. `aliases` turns views and in-place writes into pure ops,
`calls` sees what torch does outside its ops, `outside` follows values that leave torch and come back, and
`functions` records hand-written backward passes. `program` then names everything and builds the Program.
"""

from framework.tracing.step_function import capture

__all__ = ["capture"]
