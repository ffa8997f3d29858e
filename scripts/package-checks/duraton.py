"""Stands in for Duraton on port 6770, and prints the id and the app of each event that it accepts."""

import json
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Duraton(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.headers["Authorization"] != "Bearer the-key":
            status = 401
        elif event["data"] == "poison":
            status = 422
        else:
            status = 202
            os.write(1, f"{event['dedupeId']} {event.get('app')}\n".encode())
        self.wfile.write(
            f"HTTP/1.1 {status} \r\nContent-Type: application/json\r\n".encode()
            + b"Content-Length: 2\r\n\r\n{}"
        )


ThreadingHTTPServer(("127.0.0.1", 6770), Duraton).serve_forever()
