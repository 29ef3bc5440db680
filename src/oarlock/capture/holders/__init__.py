"""The things that state is kept in. Each guards what is read of it, and undoes what is written.

A holder is told of an access just before it happens. It keeps a shallow copy from before the first,
so its guards describe the state at the start of the call, whatever has been written since.
"""

from oarlock.capture.holders.arrays import Contents
from oarlock.capture.holders.attributes import ClassAttributes, Members
from oarlock.capture.holders.dicts import Items
from oarlock.capture.holders.sequences import Elements, SetItems
from oarlock.capture.holders.slots import Change, Holder, Slots

__all__ = [
    "Change",
    "ClassAttributes",
    "Contents",
    "Elements",
    "Holder",
    "Items",
    "Members",
    "SetItems",
    "Slots",
]
