"""What each benchmark's `measure` is given."""

from dataclasses import dataclass

CPUS = 2
"""How many jobs run at once, on Trainshed and on every peer."""


@dataclass(frozen=True)
class Options:
    small: bool
    peers: bool

    def size(self, full, small):
        return small if self.small else full
