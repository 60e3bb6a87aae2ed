"""Every error that sqlverdict raises on purpose.

A message is for people: it names the cause and the cure, and may be reworded. Programs go by the
class, or across a process boundary by its `code`, which never changes.
"""

from typing import ClassVar


class SqlVerdictError(Exception):
    """The root of the tree. The command line prints the message and exits with `exit_status`."""

    code: ClassVar[str] = "error"
    exit_status = 1


class InputError(SqlVerdictError):
    """Bad usage, configuration or data: trying again unchanged cannot help."""

    code = "bad_input"
    exit_status = 2


class InvalidRequestError(InputError):
    """A request is malformed; the message names the item and the field."""

    code = "invalid_request"


class RequestTooLargeError(InvalidRequestError):
    """A request is over the server's limit on bytes or items."""

    code = "request_too_large"


class AuthenticationError(InputError):
    """The server wants an API key, and got none or a wrong one."""

    code = "unauthorized"


class DatabaseError(InputError):
    """A database cannot be read."""

    code = "database_error"


class UnknownDatabaseError(DatabaseError):
    """No database has this name."""

    code = "unknown_db"


class TaskFaultError(InputError):
    """A task cannot be judged, and the framework's protocol has no way to say so."""

    code = "task_fault"


class ServiceError(SqlVerdictError):
    """The verifier gave no verdict: it is down, overloaded or broken. Never a reward."""

    code = "service_error"


class OverloadedError(ServiceError):
    """The server's queue is full."""

    code = "overloaded"


def _subtree(root: type[SqlVerdictError]) -> list[type[SqlVerdictError]]:
    return [root, *(kind for child in root.__subclasses__() for kind in _subtree(child))]


#: The class of each code. A subclass in another module travels as its nearest ancestor here.
ERRORS_BY_CODE = {kind.code: kind for kind in _subtree(SqlVerdictError)}
