"""Whether an external tool's exception leaves open that its request arrived.

A refused connection means that nothing was sent, so the call simply failed. A timeout while waiting for the answer
is different: the payment may well have been made, and a model that is told "it failed" will pay again.

Libraries wrap these errors in their own, and so do tools, so the whole chain of causes is read. Classes go by name, so
that httpx, requests, urllib3, aiohttp and the rest need not be imported.
"""

import traceback
from collections.abc import Iterator

from signoff.tools.failures import class_names, http_status

_AFTER_SENDING = {
    *("ReadTimeout", "ReadError", "WriteTimeout", "WriteError", "RemoteProtocolError", "DecodingError"),  # httpx
    *("ReadTimeoutError", "ChunkedEncodingError", "ContentDecodingError"),  # urllib3, requests and botocore
    *("ServerDisconnectedError", "SocketTimeoutError", "ClientPayloadError"),  # aiohttp
    *("BadStatusLine", "IncompleteRead", "TimeoutExpired"),  # http.client and subprocess
}
_WHILE_CONNECTING = {
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError"),
    *("ConnectTimeoutError", "ClientConnectorError", "ConnectionTimeoutError"),
}
_AT_ANY_TIME = {
    *("TimeoutError", "Timeout", "TimeoutException", "APITimeoutError", "SSLError", "SMTPServerDisconnected"),
    *("ConnectionResetError", "ConnectionAbortedError", "BrokenPipeError", "ClientOSError"),
}
_CONNECTING_FUNCTIONS = {"connect", "create_connection", "do_handshake", "sock_connect", "starttls", "login"}
_GATEWAY_STATUSES = (502, 504)
"""These mean that a proxy passed the request on, and got no proper answer."""


def may_have_arrived(error: BaseException) -> bool:
    return _judge(error, connecting=False, seen=set())


def _judge(error: BaseException, *, connecting: bool, seen: set[int]) -> bool:
    """`connecting` says that an error further out has named this one as a failure to connect."""
    if id(error) in seen:
        return False
    seen.add(id(error))
    names, causes = class_names(error), list(_causes(error))
    if names & _AFTER_SENDING or http_status(error) in _GATEWAY_STATUSES:
        return True
    frames = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
    connecting = connecting or bool(names & _WHILE_CONNECTING or frames & _CONNECTING_FUNCTIONS)
    # A wrapper such as openai's timeout may stand for either kind, so the network error inside it is judged instead.
    wrapped = (error.__cause__, *error.args)
    if names & _AT_ANY_TIME and not connecting and not any(map(_is_network_error, wrapped)):
        return True
    return any(_judge(cause, connecting=connecting, seen=seen) for cause in causes)


def _is_network_error(error: object) -> bool:
    known = _AFTER_SENDING | _WHILE_CONNECTING | _AT_ANY_TIME | {"MaxRetryError"}
    return isinstance(error, BaseException) and bool(class_names(error) & known)


def _causes(error: BaseException) -> Iterator[BaseException]:
    held = (
        *error.args,
        getattr(error, "reason", None),
        *(error.exceptions if isinstance(error, BaseExceptionGroup) else ()),
    )
    return (each for each in (error.__cause__, error.__context__, *held) if isinstance(each, BaseException))
