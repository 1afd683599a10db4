"""A progress signal that distinguishes a slow worker process from a hung one."""

import threading

HEARTBEAT = threading.Event()


def record_heartbeat() -> None:
    """Signal that the current job is making progress."""
    HEARTBEAT.set()
