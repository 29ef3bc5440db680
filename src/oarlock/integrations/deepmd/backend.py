"""The entry point that DeePMD-kit loads. Its hooks import their code only when they are used."""

from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec
from typing import Any, ClassVar

from deepmd.backend.backend import Backend

from oarlock.integrations.deepmd import SERIES


class Oarlock(Backend):
    name = "Oarlock"
    features = (
        Backend.Feature.ENTRY_POINT
        | Backend.Feature.DEEP_EVAL
        | Backend.Feature.NEIGHBOR_STAT
        | Backend.Feature.IO
    )
    suffixes: ClassVar[list[str]] = [".dp"]

    @classmethod
    def match_filename(cls, filename: str) -> int:
        """Outbids the NumPy back end, which gives NaN for every derivative."""
        return 2 if str(filename).endswith(".dp") and cls().is_available() else 0

    def is_available(self) -> bool:
        return metadata.version("deepmd-kit").startswith(SERIES) and find_spec("vesin") is not None

    @property
    def entry_point_hook(self) -> Callable[..., None]:
        from oarlock.integrations.deepmd.commands import main

        return main

    @property
    def deep_eval(self) -> type:
        from oarlock.integrations.deepmd.inference import DeepEval

        return DeepEval

    @property
    def neighbor_stat(self) -> type:
        from oarlock.integrations.deepmd.neighbours import NeighborStat

        return NeighborStat

    @property
    def serialize_hook(self) -> Callable[[str], dict[str, Any]]:
        from oarlock.integrations.deepmd.files import exported

        return exported

    @property
    def deserialize_hook(self) -> Callable[[str, dict[str, Any]], None]:
        from oarlock.integrations.deepmd.files import write_imported

        return write_imported


Backend.register("oarlock")(Oarlock)
