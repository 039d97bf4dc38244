"""A wave of density in PyFR's Euler solver, on a periodic square of quadrilaterals."""

import io
import sys
from itertools import product
from pathlib import Path

from job import print_result, stop_if_due
from pyfr.backends import get_backend
from pyfr.inifile import Inifile
from pyfr.progress import NullProgressSequence
from pyfr.readers import get_reader_by_name
from pyfr.readers.native import NativeReader
from pyfr.solvers import get_solver

CELLS, DT = 4, 0.01
CASE = f"""
[backend]
precision = double
[backend-opencl]
platform-id = 0
device-id = 0
[constants]
gamma = 1.4
[solver]
system = euler
order = 2
[solver-time-integrator]
scheme = rk4
controller = none
tstart = 0
tend = 1000
dt = {DT}
[solver-interfaces]
riemann-solver = rusanov
[solver-interfaces-line]
flux-pts = gauss-legendre
[solver-elements-quad]
soln-pts = gauss-legendre
[soln-ics]
rho = 1 + 0.2 * sin(2 * pi * (x + y) / {CELLS})
u = 1
v = 0.5
p = 1 + 0.1 * cos(2 * pi * x / {CELLS})
"""


def gmsh_square() -> str:
    def node(x: int, y: int) -> int:
        return 1 + x * (CELLS + 1) + y

    names = ['2 1 "fluid"']
    names += [f'1 {n + 2} "periodic_{n // 2}_{"lr"[n % 2]}"' for n in range(4)]
    nodes = [f"{node(x, y)} {x} {y} 0" for x, y in product(range(CELLS + 1), repeat=2)]
    elements = [
        f"3 2 1 1 {node(x, y)} {node(x + 1, y)} {node(x + 1, y + 1)} {node(x, y + 1)}"
        for x, y in product(range(CELLS), repeat=2)
    ]
    for i, (side, edge) in product(range(CELLS), enumerate([0, CELLS])):
        elements.append(f"1 2 {2 + side} 1 {node(edge, i)} {node(edge, i + 1)}")
        elements.append(f"1 2 {4 + side} 1 {node(i, edge)} {node(i + 1, edge)}")
    elements = [f"{number} {element}" for number, element in enumerate(elements, 1)]
    sections = {"PhysicalNames": names, "Nodes": nodes, "Elements": elements}
    return "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n" + "".join(
        "\n".join([f"${name}", str(len(lines)), *lines, f"$End{name}\n"])
        for name, lines in sections.items()
    )


steps, mesh = int(sys.argv[1]), Path(sys.argv[2], "square.pyfrm")
get_reader_by_name("gmsh", io.StringIO(gmsh_square()), NullProgressSequence()).write(mesh, 1e-5)
case = Inifile(CASE)
solver = get_solver(get_backend("opencl", case), NativeReader(mesh).mesh, None, case)
for step in range(steps):
    stop_if_due(step, steps)
    solver.advance_to((step + 1) * DT)
print_result(solver.soln[0].flat)
