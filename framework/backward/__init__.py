"""The backward pass: the data-flow graph, the one reachability pass over it, and the grad ops that follow."""
