"""All that knows XLA: the float64 scope, batching rules, reductions, devices and draws."""
