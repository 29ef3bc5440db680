"""What decides a verdict, apart from the line and its rule."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    target: str = "oarlock"
    values: str = "normal"
    compile: bool = False
    amp: bool = False
    device: str = "cpu"
    reference_device: str = "cpu"
    seed: int = 0
    target_only: bool = False
    stable: bool = False
    atol: float | None = None
    rtol: float | None = None
    rules: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()


class Refusal(ValueError):
    """The run as a whole cannot be done as it was asked for."""
