"""Other tools' files, as plain data: Kernel Tuner's caches, T4 results and T1 spaces."""
