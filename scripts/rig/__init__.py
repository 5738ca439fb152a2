"""QEMU guests on Soft-RoCE, and the means to drive and judge a driver in them."""


class RigError(Exception):
    """A failure that is explained in full by its message."""
