"""The lock of the one thread that may change a scope: by tracing, compiling or planning."""

import os
import threading

tracing = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=tracing._at_fork_reinit)  # type: ignore[attr-defined]
