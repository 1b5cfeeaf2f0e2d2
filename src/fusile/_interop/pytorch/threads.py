import contextlib

shared = contextlib.nullcontext()
