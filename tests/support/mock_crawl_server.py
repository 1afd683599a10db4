"""A loopback HTTP server with Common Crawl's layout and fault injection."""

import gzip
import json
import re
import socket
import struct
import threading
import zlib
from collections import defaultdict, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Fault(NamedTuple):
    """A fault to inject into one GET request.

    Attributes:
        status: Respond with this status and no body.
        truncate_after_bytes: Send only this many bytes of the body.
        connection_action: "close", "reset" or "stall" the connection after the body.
        ignore_range: Send the file from offset 0 regardless of the Range header.
        omit_content_length: Send no Content-Length header.
        throttle_seconds: Send the body one byte at a time over this duration.
        headers: Response headers to send with `status`.
        is_chunked: Use chunked transfer encoding, terminated only if the body is not truncated.
    """

    status: int | None = None
    truncate_after_bytes: int | None = None
    connection_action: str = "close"
    ignore_range: bool = False
    omit_content_length: bool = False
    throttle_seconds: float = 0
    headers: dict | None = None
    is_chunked: bool = False


class RecordedRequest(NamedTuple):
    """A request that the server received."""

    method: str
    path: str
    headers: dict


class MockCrawlServer:
    """A context manager that serves `files` at `url`.

    Attributes:
        files: File contents by path.
        faults: A queue of faults per path. Each GET request consumes one.
        requests: All requests received, in order.
        transfer_delay_seconds: Delay before each successful GET response.
        max_concurrent_transfers: The most requests that were in that delay simultaneously.
    """

    def __init__(self):
        self.files = {}
        self.crawl_ids = []
        self.faults = defaultdict(deque)
        self.requests = []
        self.transfer_delay_seconds = 0
        self.active_transfer_count = self.max_concurrent_transfers = 0
        self.lock = threading.Lock()
        self.shutdown_event = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), MockCrawlHandler)
        self._server.mirror = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.shutdown_event.set()
        self._server.shutdown()
        self._server.server_close()

    def add_crawl(self, crawl_id, contents, crawl_format="wet"):
        """Publish one file per item of `contents`, with their listing, and return their paths."""
        suffix = "warc.wet.gz" if crawl_format == "wet" else "warc.gz"
        directory = f"crawl-data/{crawl_id}"
        files = {
            f"{directory}/segments/{index // 1000}/{crawl_format}/part-{index:05}.{suffix}": data
            for index, data in enumerate(contents)
        }
        self.files |= files
        listing = "".join(f"{path}\n" for path in files)
        self.files[f"{directory}/{crawl_format}.paths.gz"] = gzip.compress(listing.encode())
        self.crawl_ids = sorted({*self.crawl_ids, crawl_id}, reverse=True)
        index_entries = [{"id": published_id} for published_id in self.crawl_ids]
        self.files["collinfo.json"] = json.dumps(index_entries).encode()
        return list(files)

    def get_fetched_paths(self):
        """Return the path of each GET request for a crawl file, in order."""
        return [
            request.path
            for request in self.requests
            if request.method == "GET" and "/segments/" in request.path
        ]


class MockCrawlHandler(BaseHTTPRequestHandler):
    """The request handler of `MockCrawlServer`."""

    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self._serve_request()

    def do_GET(self):
        with suppress(ConnectionError):
            self._serve_request()

    def _serve_request(self):
        mirror, path = self.server.mirror, self.path.lstrip("/")
        mirror.requests.append(RecordedRequest(self.command, path, dict(self.headers)))
        is_get = self.command == "GET"
        fault = mirror.faults[path].popleft() if is_get and mirror.faults.get(path) else Fault()
        data = mirror.files.get(path)
        if fault.status or data is None:
            return self._send_status(fault.status or 404, fault.headers)
        range_match = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, end = 0, len(data)
        if range_match and not fault.ignore_range:
            start, end = int(range_match[1]), min(int(range_match[2] or end) + 1, end)
        if start and start >= len(data):
            return self._send_status(416)
        if is_get:
            self._delay_transfer()
        is_partial = end - start < len(data)
        self.send_response(206 if is_partial else 200)
        self.send_header("ETag", f'"{zlib.crc32(data)}"')
        if is_partial:
            self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(data)}")
        if fault.is_chunked:
            self.send_header("Transfer-Encoding", "chunked")
        elif not fault.omit_content_length:
            self.send_header("Content-Length", str(end - start))
        self.end_headers()
        if is_get:
            self._send_body(data[start:end], fault)
        return None

    def _send_status(self, status, headers=None):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": "0"}.items():
            self.send_header(name, value)
        self.end_headers()

    def _send_body(self, body, fault):
        shutdown_event = self.server.mirror.shutdown_event
        body = body[: fault.truncate_after_bytes]
        if fault.is_chunked:
            terminator = b"0\r\n\r\n" if fault.truncate_after_bytes is None else b""
            body = b"%x\r\n%s\r\n%s" % (len(body), body, terminator)
        for chunk in [bytes([byte]) for byte in body] if fault.throttle_seconds else [body]:
            self.wfile.write(chunk)
            shutdown_event.wait(fault.throttle_seconds / max(1, len(body)))
        if fault.connection_action == "stall":
            shutdown_event.wait(60)
        elif fault.connection_action == "reset":
            # Let the client read the bytes already sent, which a reset would discard.
            shutdown_event.wait(0.05)
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            socket.close(self.connection.detach())

    def _delay_transfer(self):
        mirror = self.server.mirror
        with mirror.lock:
            mirror.active_transfer_count += 1
            mirror.max_concurrent_transfers = max(
                mirror.max_concurrent_transfers, mirror.active_transfer_count
            )
        mirror.shutdown_event.wait(mirror.transfer_delay_seconds)
        with mirror.lock:
            mirror.active_transfer_count -= 1
