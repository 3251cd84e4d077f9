"""The protocol version, and the check that two packages can talk."""

from typing import NamedTuple


class Version(NamedTuple):
    """A minor version only adds optional fields; a major version may change anything."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


PROTOCOL = Version(1, 2)


class ProtocolError(RuntimeError):
    """Two packages speak protocol versions that do not fit."""


def check_protocol(client: str, needs: Version, server: str = "net-wire", offers: Version = PROTOCOL) -> None:
    """Raise `ProtocolError` unless `server` offers all that `client` needs."""
    if needs.major == offers.major and needs.minor <= offers.minor:
        return
    older = server if offers < needs else client
    raise ProtocolError(
        f"{client} needs protocol {needs} or a later {needs.major}.x, but {server} speaks {offers}. "
        f"Upgrade {older}."
    )
