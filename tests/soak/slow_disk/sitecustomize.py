"""Python loads this into the server as it starts. While a certain file exists, commits are slow."""

import os
import sqlite3
import time
from functools import partial
from pathlib import Path


class _SlowCommitConnection(sqlite3.Connection):
    def commit(self):
        if (marker_file := Path(os.environ["SLOW_DISK_WHILE"])).exists():
            marker_file.with_suffix(".felt").touch()
            time.sleep(0.25)
        super().commit()


sqlite3.connect = partial(sqlite3.connect, factory=_SlowCommitConnection)
