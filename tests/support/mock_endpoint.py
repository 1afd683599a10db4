"""An OpenAI-compatible chat server on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockEndpoint:
    """Answers each prompt with `respond(prompt)`: a string, or a status code and a JSON body.

    Attributes:
        requests: The body of each chat request, with its `authorization` header.
        max_in_flight: The highest number of concurrent chat requests.
        served_models: The entries of the model list.
        delay_seconds: The duration of each chat request.
    """

    def __init__(self, respond):
        self.respond = respond
        self.requests = []
        self.max_in_flight = self._in_flight = 0
        self.served_models = [{"id": "first.gguf"}]
        self.delay_seconds = 0
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.endpoint = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def prompts(self):
        """The user message of each chat request."""
        return [request["messages"][0]["content"] for request in self.requests]

    def handle_request(self, request):
        """Return the status code and JSON body for a chat request."""
        with self._lock:
            self.requests.append(request)
            self._in_flight += 1
            self.max_in_flight = max(self.max_in_flight, self._in_flight)
            response = self.respond(request["messages"][0]["content"])
        time.sleep(self.delay_seconds)
        with self._lock:
            self._in_flight -= 1
        if isinstance(response, tuple):
            return response
        return 200, {"choices": [{"message": {"role": "assistant", "content": response}}]}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send_json(200, {"object": "list", "data": self.server.endpoint.served_models})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request["authorization"] = self.headers["Authorization"]
        self._send_json(*self.server.endpoint.handle_request(request))

    def log_message(self, *_):
        pass

    def _send_json(self, status_code, body):
        data = json.dumps(body).encode()
        self.send_response(status_code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Retry-After", "0.05")
        self.end_headers()
        self.wfile.write(data)
