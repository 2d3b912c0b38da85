"""The `kernsmith` command."""
