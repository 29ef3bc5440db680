"""Exports a network's values and its slopes as a C library, which `slopes.c` calls.

python examples/slopes.py exported
cc examples/slopes.c -Iexported -Lexported -lmodel -Wl,-rpath,"$PWD/exported" -o slopes
./slopes
"""

import argparse

import oarlock as ol

ol.manual_seed(0)
network = ol.nn.Sequential(ol.nn.Linear(2, 32), ol.nn.Tanh(), ol.nn.Linear(32, 1))


def slopes(points):
    points = points.detach().requires_grad_()
    values = network(points)[:, 0]
    (slopes,) = ol.autograd.grad(values.sum(), [points])
    return {"values": values, "slopes": slopes}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", help="where to write the library")
    ol.export(slopes, (ol.zeros((100, 2)),), parser.parse_args().folder, dynamic={"points": 0})
