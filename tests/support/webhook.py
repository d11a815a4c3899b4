"""An HTTP server on loopback that keeps what is posted to it."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.waiting import PATIENCE_S, until


class Webhook:
    def __init__(self):
        self.posts, self.refused, self.status = [], 0, 200
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), hook.status
                hook.posts += [(self.path, body, self.headers["Authorization"])] * (status == 200)
                hook.refused += status != 200
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def bodies(self, path="/json", **wanted):
        return [body for at, body, _ in self.posts if at == path and wanted.items() <= body.items()]

    def event(self, timeout_s=PATIENCE_S, **wanted):
        return until(lambda: self.bodies(**wanted), timeout_s, f"a post with {wanted}")[0]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
