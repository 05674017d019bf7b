"""The parts of `guard_graph`: a graph's shape, its updates, its nodes at work, a run, and its stream."""
