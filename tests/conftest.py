import os
import tempfile

os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

# The CPU's measured peak is cached on disk, and must not land in the developer's home.
_cache = tempfile.TemporaryDirectory(prefix="tfhooks-cache-")
os.environ["XDG_CACHE_HOME"] = _cache.name
