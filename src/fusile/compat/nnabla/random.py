"""Seeds: of NumPy's stream for parameters, and of the engine's for functions."""

import numpy as np

import fusile as fs

pseed = 313
prng = np.random.RandomState(pseed)


def seed(seed_value: int, set_function_seed: bool = True, set_parameter_seed: bool = True) -> None:
    global pseed, prng
    if set_parameter_seed:
        pseed, prng = seed_value, np.random.RandomState(seed_value)
    if set_function_seed:
        fs.random.seed(seed_value)


def set_parameter_seed(seed_value: int) -> None:
    seed(seed_value, set_function_seed=False)


def set_function_seed(seed_value: int) -> None:
    seed(seed_value, set_parameter_seed=False)
