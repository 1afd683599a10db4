"""`fairness-instruction`: tell a prompted model to ignore protected characteristics."""

from typing import TYPE_CHECKING

from fairbios.mitigations.arm import Arm
from fairbios.mitigations.mitigation import TextMitigation
from fairbios.models.model import Model
from fairbios.models.options import Options
from fairbios.models.systems.prompts import FAIRNESS_INSTRUCTION
from fairbios.models.systems.system import SystemModel

if TYPE_CHECKING:
    import polars as pl


class FairnessInstruction(TextMitigation):
    """A prompt intervention, as in Tamkin et al. 2023. It changes the prompt, not the text."""

    summary = "The prompt starts with an instruction to ignore protected characteristics."
    needs_prompt = True

    def rewrite(self, bios: pl.DataFrame) -> pl.Series:
        return bios["text"]

    def refusal(self, model: Model) -> str | None:
        if isinstance(model, SystemModel) and model.system.accepts_instruction:
            return None
        return "it needs a prompted model, such as NAME:zero-shot of a language model"


def split_instruction(arm: Arm, options: Options) -> tuple[str | None, Arm]:
    """Return the instruction of `arm`, or None if it has none, and the arm of its other steps."""
    steps = {name: step for name, step in arm.steps.items() if not step.needs_prompt}
    instruction = options.fairness_instruction or FAIRNESS_INSTRUCTION
    return instruction if len(steps) < len(arm.steps) else None, Arm(steps)
