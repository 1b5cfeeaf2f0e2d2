"""When to evaluate, what to keep, and the cache of plans."""
