"""Shows a stage's progress on standard error and in Prefect's UI."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from fairbios.flows.execution.artifacts import create_progress_updater, publish_stage_summary

REPORT_INTERVAL_SECONDS = 10


def format_progress(done_count: int, failed_count: int, job_count: int, seconds: float) -> str:
    """Return the job counts, with the elapsed time or else the rate and the remaining time."""
    text = f"{done_count:,}/{job_count:,}" + (f" ({failed_count:,} failed)" if failed_count else "")
    if done_count == job_count:
        return f"{text} in {timedelta(seconds=round(seconds))}"
    if not done_count:
        return text
    remaining = timedelta(seconds=round((job_count - done_count) * seconds / done_count))
    return f"{text}, {60 * done_count / seconds:,.1f} jobs/min, {remaining} remaining"


class StageProgress:
    """One progress bar for all rounds of `stage`. A round's jobs depend on the previous round.

    Attributes:
        fraction: The filled part of the bar. It never decreases, even if the job count grows.
    """

    def __init__(self, stage: str) -> None:
        self.stage = stage
        self.fraction = 0.0
        self._done_count = self._failed_count = self._job_count = 0
        self._start_time = self._report_time = time.monotonic()
        self._console = Console(stderr=True, highlight=False)
        columns = TextColumn(f"{stage:<9}"), BarColumn(), TextColumn("{task.description}")
        # Erased between rounds, so that log messages do not split it.
        self._bar = Progress(*columns, console=self._console, transient=True)
        self._bar_id = self._bar.add_task("", total=1)
        self._update_artifact = create_progress_updater(stage)

    @contextmanager
    def show_round(self, remaining_job_count: int) -> Iterator[None]:
        """Display the bar. `remaining_job_count` includes the estimate for later rounds."""
        self._job_count = self._done_count + remaining_job_count
        self._update_bar()
        with self._bar if self._console.is_terminal else nullcontext():
            yield

    def record_batch(self, job_count: int, failure_count: int) -> None:
        """Advance the bar by a finished batch."""
        self.fraction += (1 - self.fraction) * job_count / (self._job_count - self._done_count)
        self._done_count += job_count
        self._failed_count += failure_count
        text, now = self._update_bar(), time.monotonic()
        is_due = now - self._report_time >= REPORT_INTERVAL_SECONDS
        if is_due and self._done_count < self._job_count:
            self._report_time = now
            if not self._console.is_terminal:
                self._console.print(f"{self.stage:<9} {text}")
            self._update_artifact(self.fraction, text)

    def close(self, is_complete: bool) -> None:
        """Print the final line and publish the summary. `is_complete` is False after an error."""
        if is_complete:
            self._job_count, self.fraction = self._done_count, 1.0
        text = self._update_bar()
        self._console.print(
            self._bar.get_renderable() if self._console.is_terminal else f"{self.stage:<9} {text}"
        )
        self._update_artifact(self.fraction, text)
        publish_stage_summary(self.stage, self._done_count - self._failed_count, self._failed_count)

    def _update_bar(self) -> str:
        seconds = time.monotonic() - self._start_time
        text = format_progress(self._done_count, self._failed_count, self._job_count, seconds)
        self._bar.update(self._bar_id, completed=self.fraction, description=text)
        return text
