"""Reads what `explain` says of a program."""

import re


def steps_of(explanation):
    """The program's top-level steps, such as "segment on webgpu", without their details."""
    return re.findall(r"^  (\w[^:\n]*)", explanation.partition("\nprogram:")[2], re.MULTILINE)
