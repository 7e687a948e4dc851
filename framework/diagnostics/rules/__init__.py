"""One module a rule. Each has a `RULE`, which also feeds `stopgrad explain` and the docs, and a `check`."""
