"""Stands in for Duraton, and prints the id and the app of each event that it accepts.

Its argument is a file with its key and certificate.
"""

import json
import os
import ssl
import sys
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


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(sys.argv[1])
server = ThreadingHTTPServer(("127.0.0.1", 6770), Duraton)
server.socket = tls.wrap_socket(
    server.socket, server_side=True, do_handshake_on_connect=False
)
server.serve_forever()
