"""The debiasing methods by name. Other packages add theirs as `fairbios.methods` entry points."""

from typing import TYPE_CHECKING

from fairbios.registry import Registry

if TYPE_CHECKING:
    from fairbios.mitigations.encoders.method import EncoderMitigation

BUILT_IN_METHODS = {
    name: f"fairbios.mitigations.encoders.{target}"
    for name, target in {
        "hard-debias": "hard_debias:HardDebias",
        "kernel-debias": "kernel_debias:KernelDebias",
        "sent-debias": "sent_debias:SentDebias",
        "context-debias": "context_debias:ContextDebias",
        "cda": "cda:Cda",
        "cd3": "cd3:Cd3",
        "cd3-untrained": "cd3:UntrainedCd3",
    }.items()
}
METHODS: Registry[type[EncoderMitigation]] = Registry("method", BUILT_IN_METHODS)
