"""Its switches change nothing: the engine generates its own kernels."""

enabled, benchmark, deterministic = True, False, False


def version() -> None:
    """There is no cuDNN."""
