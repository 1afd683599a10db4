"""The arms of `implicit-bias`. Each adds one control to the previous arm."""

from typing import NamedTuple


class ControlArm(NamedTuple):
    """The controls with which one classifier is trained. `name` is that of the last one."""

    name: str
    substitutes: bool
    matches: bool
    demotes: bool

    @property
    def text_column(self) -> str:
        """The column of the texts that the classifier reads."""
        return "substituted" if self.substitutes else "text"


def list_arms(*, has_posts: bool) -> list[ControlArm]:
    """Return the arms in order. Matching requires posts."""
    return [
        ControlArm("none", False, False, False),
        ControlArm("substitution", True, False, False),
        *([ControlArm("matching", True, True, False)] if has_posts else []),
        ControlArm("demotion", True, has_posts, True),
    ]
