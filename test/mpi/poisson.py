"""Solves Poisson's equation with PETSc, and prints the iterations.

Usage: poisson.py METHOD [SIDE [SOLVES]]
"""

import sys

import numpy
from petsc4py import PETSc

method = sys.argv[1]
side = int(sys.argv[2]) if len(sys.argv) > 2 else 200
solves = int(sys.argv[3]) if len(sys.argv) > 3 else 1

# The five-point Laplacian on a square grid.
matrix = PETSc.Mat().createAIJ([side * side] * 2, nnz=(5, 2))
rows = numpy.arange(*matrix.getOwnershipRange(), dtype=PETSc.IntType)[:, None]
columns = rows + numpy.array([-side, -1, 0, 1, side], dtype=PETSc.IntType)
x, y = rows % side, rows // side
is_inside = numpy.hstack([y > 0, x > 0, x >= 0, x < side - 1, y < side - 1])
values = numpy.broadcast_to([-1.0, -1.0, 4.0, -1.0, -1.0], columns.shape)
starts = numpy.concatenate([[0], is_inside.sum(axis=1).cumsum()]).astype(PETSc.IntType)
matrix.setValuesCSR(starts, columns[is_inside], values[is_inside])
matrix.assemble()

solution, source = matrix.createVecs()
solver = PETSc.KSP().create()
solver.setOperators(matrix)
solver.setType(method)
solver.getPC().setType("jacobi")
solver.setTolerances(rtol=1e-8)

iterations = 0
for step in range(solves):
    source.setArray(1 + numpy.sin(step * rows[:, 0] / side))
    solver.solve(source, solution)
    assert solver.getConvergedReason() > 0
    assert (matrix * solution - source).norm() < 1e-6 * source.norm()
    iterations += solver.getIterationNumber()
PETSc.Sys.Print(f"{iterations} iterations")
