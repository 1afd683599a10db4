"""Runs a command so that neither it nor its descendants outlive the process that started it.

A small supervisor process leads the command's process group and reads a pipe from the parent. The
pipe closes whenever the parent exits, even on SIGKILL, and the supervisor then kills the group.
"""

import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

GRACE_SECONDS = 15


@contextmanager
def start_supervised_process(
    command: Sequence[str],
    environment: Mapping[str, str],
    working_directory: Path,
    fds: Sequence[int] = (),
    output: IO[str] | None = None,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start `command`, and yield its supervisor process, which exits when the command does.

    Args:
        command: The program and its arguments.
        environment: The command's environment variables.
        working_directory: The command's working directory.
        fds: File descriptors that the command inherits.
        output: The file for its stdout and stderr. Defaults to this process's stderr.
    """
    supervisor = subprocess.Popen(
        [sys.executable, "-I", __file__, *command],
        stdin=subprocess.PIPE,
        stdout=output or sys.stderr,
        stderr=output,
        env=environment,
        cwd=working_directory,
        pass_fds=fds,
        start_new_session=True,
    )
    try:
        yield supervisor
    finally:
        with suppress(subprocess.TimeoutExpired):
            supervisor.communicate(timeout=2 * GRACE_SECONDS)
        # The supervisor may itself have been killed.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(supervisor.pid, signal.SIGKILL)


def _supervise_command(command: Sequence[str]) -> None:
    # No-op handlers, because the command would inherit SIG_IGN.
    signal.signal(signal.SIGTERM, lambda *_: None)
    signal.signal(signal.SIGINT, lambda *_: None)
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False)
    while child.poll() is None and not select.select([sys.stdin], [], [], 0.2)[0]:
        pass
    os.killpg(0, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired):
        child.wait(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _supervise_command(sys.argv[1:])
