"""Elementwise Python functions as data.

A function is run once on symbols, which record a tape. The tape is replayed on values that print
C, or on NumPy arrays. Complex and dual numbers are pairs of either.
"""
