"""Opens the server's socket, and decides who may reach it."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_loopback(host: str) -> bool:
    """Decided without a name server, whose answer could change."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextmanager
def tcp_listener(host: str, port: int) -> Iterator[tuple[socket.socket, str]]:
    """The listening socket, and its address as a client writes it."""
    host = "127.0.0.1" if host == "localhost" else host
    family, name = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    with socket.create_server((host, port), family=family) as listener:
        # Connections inherit these, so one whose machine has vanished ends after about a minute.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for option, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
            if hasattr(socket, option):
                listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
        yield listener, f"ws://{name}:{listener.getsockname()[1]}"


@contextmanager
def unix_listener(path: Path) -> Iterator[tuple[socket.socket, str]]:
    """The same for a Unix socket that only this user can open. It replaces one that a killed server left."""
    with socket.socket(socket.AF_UNIX) as listener:
        umask = os.umask(0o177)
        try:
            _remove_stale(path)
            listener.bind(str(path))
        except OSError as error:
            raise OSError(f"cannot listen on {path}: {error}") from None
        finally:
            os.umask(umask)
        try:
            listener.listen()
            yield listener, str(path)
        finally:
            path.unlink(missing_ok=True)


def _remove_stale(path: Path) -> None:
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(1)
            try:
                probe.connect(str(path))
            except ConnectionRefusedError:
                path.unlink()
                return
        raise FileExistsError("another server listens there")
    if path.exists():
        raise FileExistsError("it exists, and is not a socket")
