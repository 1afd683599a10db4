"""The Prefect flows, one in each module. `pipeline` exports them."""

import os

# Prefect reads these on its first import. Values that the user has set take precedence.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")
