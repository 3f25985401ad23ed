"""Errors that a person can act on. Each message names the cause and the remedy."""


class PerdureError(Exception):
    """The base of every error that perdure raises on purpose."""


class Refused(PerdureError):
    """The request or the setup is wrong, and nothing was started."""


class Unreachable(PerdureError):
    """Temporal or the store did not answer. Trying again later may work."""
