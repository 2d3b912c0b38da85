"""From an input to a configuration, without the tuner's cost: tuned files, their lookup and their export."""
