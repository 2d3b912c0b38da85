"""The tuning loop, the runners that feed it, the journal that remembers it, and its result."""
