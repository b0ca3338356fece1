"""Tells that an array still holds the leaves that it was made with, with no look at each.

Comparing a layer's million leaves takes longer than running the layer. So NumPy is told that their
memory is read-only, and an Array lifts that, for good, just before anything is stored in it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.arrays.storage import Store


class Seal(np.ndarray):
    """The owner of such memory."""

    store: Store
    addresses: bytearray

    @staticmethod
    def over(leaves: NDArray[Any], store: Store, addresses: bytearray) -> "Seal":
        """Return a copy of the leaves of `store`, to make views of."""
        seal = leaves.view(Seal).copy()
        seal.store, seal.addresses, seal.flags.writeable = store, addresses, False
        return seal

    def holds(self) -> bool:
        """Say whether it is certain that no element has been replaced."""
        # `np.add.at` and its kin store even into read-only memory, but must read a leaf to do so.
        if self.store.was_read and not self.flags.writeable:
            self.store.was_read = False
            if self.addresses != self.data:
                self.flags.writeable = True
        return not self.flags.writeable


def _bases(array: Any) -> list[Any]:
    """List the owner of an array's memory, then each view on the way to the array."""
    return [*_bases(array.base), array] if isinstance(array.base, np.ndarray) else [array]


def seal_of(array: NDArray[Any]) -> Seal | None:
    """Return the seal on an array's memory, if it has one."""
    return owner if type(owner := _bases(array)[0]) is Seal else None


def unsealed(array: NDArray[Any]) -> NDArray[Any]:
    """Return a plain view to store into. One that repeats its elements stays read-only."""
    if not array.flags.writeable and seal_of(array) is not None:
        repeats = any(n > 1 and not k for n, k in zip(array.shape, array.strides, strict=True))
        for base in () if repeats else _bases(array):
            base.flags.writeable = True
    return array.view(np.ndarray)
