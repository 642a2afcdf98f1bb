"""The tests verify all the IR that they compile, and leave the user's cache of machine code alone."""

import atexit
import os
import shutil
import tempfile

os.environ["TIDU_VERIFY_IR"] = "1"
os.environ["TIDU_CACHE_DIR"] = tempfile.mkdtemp(prefix="tidu-tests-")
atexit.register(shutil.rmtree, os.environ["TIDU_CACHE_DIR"], ignore_errors=True)
