"""`jit` falls back on plain code in silence, so a test of replaying has to ask what happened."""

import fusile as fs


def traces(function):
    """How often a jitted function was traced. All its calls must have been replayed."""
    info = function.replay_info()
    assert info.replays and not info.plain_runs, info
    return info.traces


def replayed(function):
    """`fs.jit`, for a function that must never run as plain code."""
    jitted = fs.jit(function)

    def call(*args, **kwargs):
        result = jitted(*args, **kwargs)
        traces(jitted)
        return result

    return call
