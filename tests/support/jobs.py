"""Jobs that record which process ran them. Worker processes import them from here."""

import os
import signal
import time

from fairbios.jobs.job import Job


class ProcessIdJob(Job):
    stage = "fit"
    output_directory = "predictions"
    version = 1

    def __init__(self, name, seconds=0, is_lightweight=True, error=None, memory_bytes=0):
        self.name, self.seconds, self.memory_bytes = name, seconds, memory_bytes
        self.is_lightweight, self.error = is_lightweight, error

    @property
    def label(self):
        return self.name

    def get_settings(self):
        return {"name": self.name}

    def estimate_seconds(self, store):
        return self.seconds

    def estimate_memory_bytes(self, store):
        return self.memory_bytes

    def write_output(self, store, staged):
        if self.error:
            raise self.error
        (staged.directory / "name").write_text(self.name)
        staged.details.update(pid=os.getpid(), index=os.environ.get("FAIRBIOS_WORKER"))


class BarrierJob(ProcessIdJob):
    """Finishes only after a second job has started."""

    def __init__(self, name, barrier_directory):
        super().__init__(name, seconds=1)
        self.barrier_directory = barrier_directory

    def write_output(self, store, staged):
        (self.barrier_directory / self.name).mkdir(parents=True)
        while len(list(self.barrier_directory.iterdir())) < 2:
            time.sleep(0.01)
        super().write_output(store, staged)


class FaultyJob(ProcessIdJob):
    """Logs each attempt to `log_path`, and meets the next of `faults` on it."""

    def __init__(self, name, log_path, *faults):
        super().__init__(name)
        self.log_path, self.faults = log_path, faults

    @property
    def attempt_count(self):
        return len(self.log_path.read_text())

    def write_output(self, store, staged):
        with self.log_path.open("a") as log:
            log.write(".")
        fault = dict(enumerate(self.faults, 1)).get(self.attempt_count)
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault == "deadlock":
            time.sleep(600)
        elif fault == "busy":
            deadline = time.monotonic() + 5
            while time.monotonic() < deadline:
                pass
        elif fault:
            raise fault
        super().write_output(store, staged)
