"""Requests between Crane's Python processes, over whatever carries them.

An interface is a Protocol whose methods take keyword arguments. A request is a method's name and
those arguments, so the names are part of the wire. The type checker holds both ends to the
interface, and a server checks each request against it as well.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast, get_type_hints

from crane.base.errors import CraneError, printable
from crane.base.log import record_bug

_T = TypeVar("_T")
Send = Callable[[str, dict[str, Any]], Any]

MALFORMED = "the request was malformed."
"""On the wire, this text is the code for a BadRequest."""


class BadRequest(CraneError):
    """The server has no such method, or it takes other arguments, as in an earlier release."""


class _Client:
    def __init__(self, send: Send) -> None:
        self._send = send

    def __getattr__(self, op: str) -> Callable[..., Any]:
        return lambda **arguments: self._send(op, arguments)


def client(interface: type[_T], send: Send) -> _T:
    """Sends only the arguments that are given, so an earlier server knows them all."""
    return cast(_T, _Client(send))


def _check(interface: type, op: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    import inspect

    import msgspec

    try:
        method = {n: getattr(interface, n) for n in dir(interface) if n[0] != "_"}[op]
        inspect.signature(method).bind(None, **arguments)
        types = get_type_hints(method)
        return {
            name: msgspec.convert(value, types[name], builtin_types=[bytes])
            for name, value in arguments.items()
        }
    except (KeyError, TypeError, msgspec.ValidationError) as error:
        raise BadRequest(MALFORMED) from error


def dispatch(interface: type[_T], server: _T, op: str, arguments: Mapping[str, Any]) -> Any:
    checked = _check(interface, op, arguments)
    return getattr(server, op)(**checked)


def answer(interface: type[_T], server: _T, decode: Callable[[], Any]) -> dict[str, Any]:
    """The result or the error, since no request may end a server. `decode` gives the method's
    name and its arguments."""
    try:
        try:
            op, arguments = decode()
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise BadRequest(MALFORMED) from error
        return {"result": dispatch(interface, server, op, arguments)}
    except Exception as error:
        if not isinstance(error, CraneError | OSError):
            record_bug(error)
        return {"error": str(error) or type(error).__name__}


def result_of(reply: Mapping[str, Any], server: str) -> Any:
    if "error" in reply:
        kind = BadRequest if reply["error"] == MALFORMED else CraneError
        raise kind(f"{server}: {printable(reply['error'])}")
    return reply["result"]
