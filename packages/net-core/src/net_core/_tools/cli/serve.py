"""Host engines for clients in other processes.

Each client gets an engine of its own. A token comes from --token-file or the variable FLEETNET_TOKEN.
"""

import argparse
import os
import re
import signal
import sys
from pathlib import Path

from net_core._config.checks import check_whole
from net_core._tools.server.listener import is_loopback, tcp_listener, unix_listener
from net_core._tools.server.session import MIB, Hosting


def add_options(parser: argparse.ArgumentParser) -> None:
    add, where = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    where(
        "--socket", type=Path, default=Path("net-core.sock"), help="a Unix socket for you alone (%(default)s)"
    )
    where("--port", type=int, help="listen on this TCP port instead; 0 takes a free one")
    add("--host", help="the address for --port (127.0.0.1)")
    add("--allow-remote", action="store_true", help="allow a --host beyond loopback; this needs a token")
    add("--token-file", type=Path, help="a file that holds the token that clients must give")
    add("--device", default="cpu", help="where the engines run (%(default)s)")
    add("--backend", default="auto", help="their backend (%(default)s: the device's fastest)")
    add("--max-clients", type=int, default=16, help="clients at once (%(default)s)")
    add("--max-mib", type=int, default=256, help="the size of one engine, and of one request (%(default)s)")


def run(args: argparse.Namespace) -> None:
    token, host = _token(args.token_file), "127.0.0.1" if args.host is None else args.host
    if args.port is None and (args.host is not None or args.allow_remote):
        raise ValueError("--host and --allow-remote need --port")
    if not is_loopback(host) and not (args.allow_remote and token):
        raise ValueError(
            f"--host {host!r} is open to other machines, so it needs --allow-remote and a token, "
            "from --token-file or FLEETNET_TOKEN"
        )
    hosting = Hosting(args.device, args.backend, check_whole("--max-mib", args.max_mib, 1, 4095) * MIB)
    max_clients = check_whole("--max-clients", args.max_clients, 1, 256)
    port = None if args.port is None else check_whole("--port", args.port, 0, 65_535)
    if not hasattr(os, "fork"):
        raise OSError("the server needs a system that can fork, such as Linux")

    from net_core._tools.server.host import Host, prepare  # only serving needs the transport library

    prepare(hosting)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with unix_listener(args.socket) if port is None else tcp_listener(host, port) as (listener, address):
        if port is not None and token is None:
            print("Without a token, every user of this machine can connect.", file=sys.stderr)
        elif not is_loopback(host):
            print("The token and all data travel unencrypted.", file=sys.stderr)
        print(f"Serving on {address}", flush=True)
        Host(listener, hosting, max_clients, token).serve()


def _token(path: Path | None) -> str | None:
    if path is None:
        source, token = "FLEETNET_TOKEN", os.environ.get("FLEETNET_TOKEN")
    else:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            source, token = str(path), file.read(2**12)
    if token is not None and not re.fullmatch(r"[!-~]{16,1024}", token := token.strip()):
        raise ValueError(f"the token in {source} is not 16 to 1,024 ASCII characters without spaces")
    return token
