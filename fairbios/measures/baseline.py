"""The name of the unmitigated arm, with which every other arm is compared."""

BASELINE_ARM_NAME = "none"
