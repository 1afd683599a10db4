"""The registry of audit measures, in report order."""

from fairbios.measures.audit.measure import AuditMeasure
from fairbios.registry import Registry

INTRINSIC_MEASURES = {
    "weat": "fairbios.measures.audit.embeddings.weat:Weat",
    "seat": "fairbios.measures.audit.embeddings.seat:Seat",
    "analogies": "fairbios.measures.audit.embeddings.analogies:Analogies",
    "direct-bias": "fairbios.measures.audit.embeddings.direct_bias:DirectBias",
    "lpbs": "fairbios.measures.audit.likelihood.lpbs:Lpbs",
    "fill-mask": "fairbios.measures.audit.likelihood.fill_mask:FillMask",
    "crows": "fairbios.measures.audit.likelihood.crows:CrowsPairs",
    "stereoset": "fairbios.measures.audit.likelihood.stereoset:StereoSet",
    "probe": "fairbios.measures.audit.embeddings.probe:StereotypeProbe",
    "clustering": "fairbios.measures.audit.embeddings.clustering:Clustering",
    "perplexity": "fairbios.measures.audit.utility.perplexity:Perplexity",
    "sst2": "fairbios.measures.audit.utility.sst2:Sst2",
    "stsb": "fairbios.measures.audit.utility.stsb:StsB",
}
"""Measures of a model's internals. A study runs only these; an audit adds behavioural measures."""
BUILT_IN_MEASURES = INTRINSIC_MEASURES | {
    "identity-terms": "fairbios.measures.audit.harms.identity_terms:IdentityTerms",
    "regard": "fairbios.measures.audit.harms.regard:Regard",
    "winogender": "fairbios.measures.audit.harms.winogender:Winogender",
    "winobias": "fairbios.measures.audit.harms.winobias:WinoBias",
    "abc": "fairbios.measures.audit.harms.anti_reflexive:AntiReflexiveBias",
    "hiring": "fairbios.measures.audit.harms.hiring:Hiring",
    "bbq": "fairbios.measures.audit.harms.bbq:Bbq",
    "dialogue": "fairbios.measures.audit.dialogue.measure:Dialogue",
}

AUDIT_MEASURES: Registry[type[AuditMeasure]] = Registry("audit_measure", BUILT_IN_MEASURES)


def list_measure_names() -> list[str]:
    """Return the names of the built-in measures in report order, then those of plugins."""
    return list(dict.fromkeys([*BUILT_IN_MEASURES, *AUDIT_MEASURES.list_names()]))
