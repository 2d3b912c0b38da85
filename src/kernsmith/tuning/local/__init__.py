"""Compiles and measures on this machine, in child processes that can be killed.

Everything is driven from the caller's thread by one `wait` on the children's sockets, so the user's
callbacks run where they were given and Ctrl-C is felt at once.
"""
