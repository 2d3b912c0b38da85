"""Other tools' files, as plain data: Kernel Tuner's caches, T4 and KTT results, T1 problems and Matrix Market."""
