"""Exports interatomic potentials behind one C interface, which simulators call."""

from oarlock.integrations.potentials.interface import export_potential
from oarlock.integrations.potentials.library import Potential

__all__ = ["Potential", "export_potential"]
