"""Machine code for a model's kernels: from the cache, or built on all cores."""
