"""Compiled binaries, kept on disk so that each is built once per machine."""

from kernsmith.cache.disk import BinaryCache

__all__ = ["BinaryCache"]
