"""What the operating system provides: processes, cores, limits and safe writes."""
