"""The default strategy: a Gaussian process over features of the values and of the launch geometry."""
