"""All flows, at the import paths that deployments store.

Each takes `Settings`, and returns the path of its output in the store.
"""

from fairbios.flows.audit import audit
from fairbios.flows.build import build
from fairbios.flows.debias import debias
from fairbios.flows.execution.lease import install_lease_renewal
from fairbios.flows.find_implicit_bias import find_implicit_bias
from fairbios.flows.fit_gender_dimensions import fit_gender_dimensions
from fairbios.flows.import_tables import import_tables
from fairbios.flows.predict_gender_dimensions import predict_gender_dimensions
from fairbios.flows.refresh import refresh
from fairbios.flows.remove import remove
from fairbios.flows.run import run
from fairbios.flows.study import study
from fairbios.flows.train import train

__all__ = [
    "audit",
    "build",
    "debias",
    "find_implicit_bias",
    "fit_gender_dimensions",
    "import_tables",
    "predict_gender_dimensions",
    "refresh",
    "remove",
    "run",
    "study",
    "train",
]

install_lease_renewal()
