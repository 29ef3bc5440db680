"""Writes small systems in DeePMD's npy layout."""

import numpy as np


def write_system(folder, types="0\n1\n1\n", names="O\nH\n", frames=4):
    rng, atoms = np.random.default_rng(0), len(types.split())
    (folder / "set.000").mkdir(parents=True)
    (folder / "type.raw").write_text(types)
    (folder / "type_map.raw").write_text(names)
    tables = {
        "coord": rng.uniform(0, 6, (frames, 3 * atoms)),
        "box": np.tile([6.0, 0, 0, 1, 7, 0, 0, 0, 8], (frames, 1)),
        "energy": rng.normal(-400, 1, frames),
        "force": rng.normal(size=(frames, 3 * atoms)),
    }
    for name, table in tables.items():
        np.save(folder / "set.000" / f"{name}.npy", table.astype(np.float32))
    return folder
