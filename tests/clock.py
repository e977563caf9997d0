"""Let time pass without waiting for it."""

import time
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def clock_off_by(seconds):
    now = time.time
    with patch("time.time", lambda: now() + seconds):
        yield
