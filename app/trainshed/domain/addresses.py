"""Where a user may send the service: which URLs it takes, and which addresses it connects to."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

from httpx import URL, InvalidURL

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# `is_global` is true of these, at least in some releases of Python.
_NOT_PUBLIC = [
    ip_network("168.63.129.16/32"),  # Azure's host agent
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.88.99.0/24"),  # 6to4 relays
    ip_network("224.0.0.0/4"),  # multicast
    ip_network("2002::/16"),  # 6to4, which leads to any IPv4 address
    ip_network("3fff::/20"),  # documentation
]


def is_allowed(address: Address, allowed_networks: Iterable[Network]) -> bool:
    """Whether it is public, or in one of the ranges that the operator has opened."""
    if isinstance(address, IPv6Address) and (address.ipv4_mapped is not None or address in _NAT64):
        address = IPv4Address(address.packed[-4:])
    return _is_public(address) or any(address in network for network in allowed_networks)


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not any(address in network for network in _NOT_PUBLIC)


def parse_url(text: str, base: URL | None = None) -> URL:
    """Raises a ValueError that never quotes the URL, which may hold a credential."""
    try:
        url = base.join(text) if base else URL(text.strip())
        host = url.host
    except (InvalidURL, ValueError):
        raise ValueError("is not a well-formed URL; percent-encode any special characters") from None
    if url.scheme not in ("http", "https"):
        raise ValueError("must start with http:// or https://")
    if not host:
        raise ValueError("names no host")
    if url.port is not None and not 0 < url.port < 2**16:
        raise ValueError("has a port outside 1 to 65535")
    return url.copy_with(fragment=None)


def shown(url: URL) -> str:
    """Without the query and the user's name and password, since any of them may grant access."""
    return str(url.copy_with(userinfo=b"", query=None))
