"""From a spec to a call: its sources, the cache, the planner, and what CPUs and GPUs need to run it."""
