"""The locks that the whole process shares. A fork waits for them, so a child finds them free."""

import os
import threading

# Threads may share pending nodes, and evaluating a node makes it forget its inputs. So this is held
# to look behind a node, to plan and to hand out results. Only kernels that overwrite run under it.
graph = threading.RLock()
# Held to advance a generator, and so for all of a replay that draws. Never taken after the others.
draws = threading.RLock()
llvm = threading.RLock()  # never taken before `graph`

if hasattr(os, "register_at_fork"):
    for _lock in llvm, graph, draws:  # the last to be registered is taken first
        os.register_at_fork(
            before=_lock.acquire,
            after_in_parent=_lock.release,
            after_in_child=_lock._at_fork_reinit,  # type: ignore[attr-defined]
        )
