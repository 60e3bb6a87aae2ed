"""Every error that sqlverdict raises on purpose. Each message names the cause and the cure."""


class SqlVerdictError(Exception):
    """The root of the tree. The command line prints the message and exits with `exit_status`."""

    exit_status = 1


class InputError(SqlVerdictError):
    """Bad usage, configuration or data: trying again unchanged cannot help."""

    exit_status = 2


class InvalidRequestError(InputError):
    """A request is malformed; the message names the item and the field."""


class RequestTooLargeError(InvalidRequestError):
    """A request is over the server's limit on bytes or items."""


class AuthenticationError(InputError):
    """The server wants an API key, and got none or a wrong one."""


class DatabaseError(InputError):
    """A database cannot be read."""


class UnknownDatabaseError(DatabaseError):
    """No database has this name."""


class ServiceError(SqlVerdictError):
    """The verifier gave no verdict: it is down, overloaded or broken. Never a reward."""


class OverloadedError(ServiceError):
    """The server's queue is full."""
