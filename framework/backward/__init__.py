"""The backward pass. Read `values`, `graph`, `reach`, `order`, `plan` and `append`, in that order.

`control` adds conditionals and loops, and can be left for later.
"""
