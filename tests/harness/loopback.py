"""An HTTP server on a free loopback port."""

import contextlib
import threading
from http.server import ThreadingHTTPServer


@contextlib.contextmanager
def start_server(handler_class):
    """Yield a running server that has its `url`, and an empty `requests` list for the handler to fill."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
