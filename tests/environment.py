"""A pytest plugin that loads before Django, so that no test uses a real data directory."""

import atexit
import os
import shutil
import tempfile

from hypothesis import settings

for name in [name for name in os.environ if name.startswith("PILOTHOUSE_")]:
    del os.environ[name]
os.environ["PILOTHOUSE_DATA_DIR"] = tempfile.mkdtemp(prefix="pilothouse-tests-")
os.environ["DJANGO_SETTINGS_MODULE"] = "panel.settings"
# Playwright keeps an event loop running in the test thread.
os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"
atexit.register(shutil.rmtree, os.environ["PILOTHOUSE_DATA_DIR"], ignore_errors=True)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
