"""Runs Python code for `jit`, so that nothing it reads or writes goes unnoticed.

The code runs on real values, one instruction at a time. Each read of something that existed before
the call becomes a guard, and each write is held back to be redone. Whatever is not understood
raises `Untraceable` before it has any effect, and `jit` then calls the function in the usual way.

frames        runs one call of a Python function
instructions  what each instruction of the bytecode does
objects       attributes, operators and iteration, as Python's data model defines them
calls         decides whether a call is stepped into, made directly, or refused
builtins      the calls to Python's own functions that can be followed
containers    the methods of lists, dictionaries and sets
arrays        the calls on NumPy's and other libraries' arrays that can be redone
state         finds and guards the objects from outside the call
outside       what was read from and written to each of those
kinds         sorts objects into numbers, arrays, containers and constants
layers        tells fusile's own code from the user's
"""
