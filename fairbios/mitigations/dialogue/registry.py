"""Every method of `fairbios debias` by name. The reply methods are not arms of a study."""

from typing import TYPE_CHECKING

from fairbios.mitigations.encoders.registry import METHODS
from fairbios.registry import Registry

if TYPE_CHECKING:
    from fairbios.mitigations.encoders.method import EncoderMitigation

REPLY_METHODS = {
    "fine-tune": "fairbios.mitigations.dialogue.fine_tune:FineTune",
    "bias-control": "fairbios.mitigations.dialogue.bias_control:BiasControl",
    "debiased-chat": "fairbios.mitigations.dialogue.debiased_chat:DebiasedChat",
}
DEBIAS_METHODS: Registry[type[EncoderMitigation]] = Registry("method", REPLY_METHODS, METHODS)
