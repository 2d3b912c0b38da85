"""Strategies: which configuration to try next. They know a space and outcomes, and no device."""
