"""Kernels whose speed is that of memory: transposition, copying, addition and the box filter.

An `Operation` on some arrays gives a `Job`, which has a space and makes a launch. They are printed as products are.
"""
