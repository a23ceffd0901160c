"""Peers listen on every address, or look for their own by routing to an outside host."""

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def with_only_loopback(*argv):
    """A command that runs in a network of its own, and whose descendants end with it."""
    alone = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
    return [*alone, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *argv]
