"""The tests verify all the IR that they compile, and leave the user's cache of machine code alone."""

import atexit
import gc
import os
import shutil
import tempfile

import pytest

os.environ["TIDU_VERIFY_IR"] = "1"
os.environ["TIDU_CACHE_DIR"] = tempfile.mkdtemp(prefix="tidu-tests-")
atexit.register(shutil.rmtree, os.environ["TIDU_CACHE_DIR"], ignore_errors=True)


@pytest.fixture(autouse=True, scope="module")
def _earlier_objects_left_alone():
    """Many tests collect garbage, and each time would otherwise visit all that the suite has imported and cached."""
    gc.collect()
    gc.freeze()
