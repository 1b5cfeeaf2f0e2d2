"""`nnabla.solvers`.

_solver  what they all do: keep parameters and states, change gradients, and step
_rules   each one's settings and formula
"""

# ruff: noqa: F403
from fusile.compat.nnabla.solvers._rules import *
from fusile.compat.nnabla.solvers._solver import Solver as Solver
from fusile.compat.nnabla.solvers._solver import SolverState as SolverState
