"""Checking and timing one plan on one device, with arguments that the caller staged in shared memory."""
