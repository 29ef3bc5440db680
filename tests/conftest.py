import os
from pathlib import Path

# Tests build thousands of kernels, which should not push a user's own out of their cache.
os.environ.setdefault("OARLOCK_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache/kernels"))
