"""An in-memory `Checkpoint` for tests."""

from dataclasses import dataclass, field


@dataclass
class RecordingCheckpoint:
    """A checkpoint that always reads `initial_state`, and appends every write to `states`."""

    initial_state: bytes | None = None
    states: list = field(default_factory=list)
    every_seconds: float = 0

    def read(self):
        return self.initial_state

    def write(self, state):
        self.states.append(state)
