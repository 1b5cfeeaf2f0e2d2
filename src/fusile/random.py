"""Random numbers. These functions draw from one shared `Generator`."""

from fusile._base.pickling import publish as _publish
from fusile._tensor.functions.sampling import Generator, default_generator

__all__ = [
    "Generator",
    "bernoulli",
    "categorical",
    "get_state",
    "normal",
    "permutation",
    "rand",
    "randint",
    "randn",
    "seed",
    "set_state",
    "uniform",
]
_publish(__name__)

_shared = default_generator()

seed = _shared.seed
get_state = _shared.get_state
set_state = _shared.set_state
rand = _shared.rand
randn = _shared.randn
uniform = _shared.uniform
normal = _shared.normal
randint = _shared.randint
bernoulli = _shared.bernoulli
permutation = _shared.permutation
categorical = _shared.categorical
