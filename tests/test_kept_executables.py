"""Compiled physics on disk, beside JAX's own cache."""

import subprocess
import sys

import pytest

PROGRAM = """
import pathlib, jax, numpy as np, platformdirs
from jaxrobust.core.devices import kept_executable

platformdirs.user_cache_path = pathlib.Path
jax.config.update("jax_compilation_cache_dir", "jax")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for release in "old", "new", "new":
    doubled = kept_executable(release, lambda x: 2 * x, jax.ShapeDtypeStruct((3,), np.float32))
    print(doubled(np.float32([1, 2, 3])))
"""


@pytest.mark.slow
def test_a_new_release_keeps_whole_what_jax_has_cached_from_an_old_one(tmp_path):
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[2. 4. 6.]"] * 3, done.stderr
