"""Listening, and answering signals."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp

from remand.errors import ConfigError
from remand.server.access import Access
from remand.server.gate import is_loopback

BACKLOG = 4096


def listen(host: str, port: int, access: Access) -> socket.socket:
    access.validate()
    if not access.needs_token and not is_loopback(host):
        raise ConfigError(f"listening on {host or 'every address'} needs a token; set REMAND_TOKEN")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ConfigError(f"can't listen on {host}:{port}: {reason}") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def on_hangup(*handlers: Callable[[], None]) -> None:
    """Call these on SIGHUP, which would otherwise end the process."""

    def handle(number: int, frame: object) -> None:
        for handler in handlers:
            handler()

    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, handle)


def serve(app: ASGIApp, listener: socket.socket, drain_seconds: int) -> None:
    """Until SIGTERM or Ctrl-C; requests that are under way are then finished."""
    _allow_many_sockets()
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # the dashboard's addresses hold what was searched for
        server_header=False,
        proxy_headers=False,
        ws="none",
        backlog=BACKLOG,
        timeout_keep_alive=75,  # longer than load balancers keep theirs
        timeout_graceful_shutdown=drain_seconds,
    )
    server = uvicorn.Server(config)
    # Once it has drained, uvicorn raises the signal again; by default that would skip the log's last flush.
    signal.signal(signal.SIGTERM, server.handle_exit)
    gc.freeze()  # the collector need not walk the imported libraries again and again
    gc.set_threshold(20_000)  # at the default of 700, every few requests start a collection
    server.run([listener])


def _allow_many_sockets() -> None:
    """A request holds up to three sockets, and many systems allow a process only 1,024 at first."""
    if sys.platform != "win32":
        import resource

        now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            wanted = 65_536 if most == resource.RLIM_INFINITY else min(most, 65_536)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(now, wanted), most))
