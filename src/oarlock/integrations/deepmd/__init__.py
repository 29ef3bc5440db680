"""DeePMD-kit's DPA3 models, trained and run on Oarlock. Only `Calculator` is public."""

from oarlock.integrations.deepmd.calculator import Calculator

__all__ = ["Calculator"]
