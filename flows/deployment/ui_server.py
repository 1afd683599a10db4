"""The Prefect server process of `fairbios serve`. It listens on an inherited socket."""

import json
import socket
import sys
from pathlib import Path

import uvicorn
from prefect.server.api import collections
from prefect.server.api.server import create_app

# Without this header, the UI makes the browser load logos from GitHub.
CONTENT_SECURITY_HEADER = (
    "Content-Security-Policy",
    "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob: 127.0.0.1:* ws://127.0.0.1:*",
)


def _use_bundled_catalogue() -> None:
    """Serve Prefect's bundled list of integrations, which it would otherwise fetch from GitHub."""
    for view in Path(collections.__file__).parent.glob("collections_data/views/*.json"):
        collections.GLOBAL_COLLECTIONS_VIEW_CACHE[view.stem] = json.loads(view.read_bytes())
    collections.KNOWN_VIEWS.clear()


if __name__ == "__main__":
    _use_bundled_catalogue()
    config = uvicorn.Config(
        create_app(final=True),
        headers=[CONTENT_SECURITY_HEADER],
        log_level="error",
        timeout_graceful_shutdown=3,
    )
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
