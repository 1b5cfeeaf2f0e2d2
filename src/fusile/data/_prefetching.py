"""An ordered `map` that works ahead on threads, and what such a thread knows about itself."""

import collections
import itertools
import threading
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

worker = threading.local()


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    seed: int
    dataset: Any


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker its `id`, `num_workers`, `seed` and `dataset`, and elsewhere None."""
    return getattr(worker, "info", None)


def prefetched(
    function: Callable[[Any], Any], tasks: Iterator[Any], workers: int, ahead: int
) -> Generator[Any, None, None]:
    """An error comes in its turn. Closing or dropping the generator ends the threads."""
    from concurrent.futures import Future, ThreadPoolExecutor  # it imports `logging`, which is slow

    own: set[int] = set()
    pool = ThreadPoolExecutor(workers, "fusile loader", lambda: own.add(threading.get_ident()))

    def submitted() -> Iterator[Future[Any]]:
        try:
            for task in tasks:
                yield pool.submit(function, task)
        except Exception as failure:
            failed: Future[Any] = Future()
            failed.set_exception(failure)
            yield failed

    try:
        futures = submitted()
        pending = collections.deque(itertools.islice(futures, ahead))
        while pending:
            result = pending.popleft().result()
            pending.extend(itertools.islice(futures, 1))
            yield result
    finally:
        # The garbage collector may close the generator on a worker, which cannot wait for itself.
        pool.shutdown(wait=threading.get_ident() not in own, cancel_futures=True)
