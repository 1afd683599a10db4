"""How an arm's decisions depend on the protected group at prediction time."""

from enum import StrEnum

from fairbios.mitigations.arm import Arm
from fairbios.mitigations.mitigation import Level
from fairbios.mitigations.text.scrub import Scrub


class GroupUse(StrEnum):
    """What an arm's post-processing knows of a row's group. The values are stored in results."""

    NONE = "none"
    """The arm has no post-processing. Its classifier may still depend on the group."""
    PROXIES = "proxies"
    """The group is estimated from scrubbed text, which has only proxies for it."""
    INFERRED = "inferred"
    """The group is inferred from text with pronouns and names, which all but state it."""
    KNOWN = "known"
    """The group is an input."""

    @property
    def is_group_aware(self) -> bool:
        """Whether two texts that differ only in their group are treated differently by design."""
        return self in (GroupUse.INFERRED, GroupUse.KNOWN)


def get_group_use(*arms: Arm) -> GroupUse:
    """Return the most direct use of the group among `arms`."""
    if any(arm.needs_attribute_to_predict for arm in arms):
        return GroupUse.KNOWN
    post_processed_arms = [arm for arm in arms if arm.get_steps(Level.DECISIONS)]
    if not post_processed_arms:
        return GroupUse.NONE
    is_scrubbed = all(
        any(isinstance(step, Scrub) for step in arm.rewriters) for arm in post_processed_arms
    )
    return GroupUse.PROXIES if is_scrubbed else GroupUse.INFERRED
