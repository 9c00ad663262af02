"""A Dask scheduler and its workers on the loopback interface, started as a user would start them."""

import json
import os
import subprocess
import sys
import time

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class LoopbackCluster:
    """Workers have a folder of their own, and `cache` if it is given."""

    def __init__(self, folder, cache=None, options=()):
        self.folder, self.workers = folder, []
        self.environment = (
            os.environ | {"OMP_NUM_THREADS": "1"} | ({"SIDELAB_CACHE": str(cache)} if cache else {})
        )
        self.options, file = options, folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self):
        options = "--nthreads", "1", "--no-nanny", "--local-directory", self.folder
        self.workers.append(self._start("worker", self.address, *options))

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *map(str, [*arguments, *self.options]), *LOOPBACK]
        with (self.folder / "log.txt").open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
