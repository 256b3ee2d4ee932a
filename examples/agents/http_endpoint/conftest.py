"""Starts the example's service. With a deployed agent, set the two variables and leave this file out."""

import os
import secrets
import threading

from service import Service


def pytest_configure(config):
    token = secrets.token_hex()
    service = Service(token)
    threading.Thread(target=service.serve_forever, daemon=True).start()
    os.environ.update(SUPPORT_URL=f"http://127.0.0.1:{service.server_port}", SUPPORT_TOKEN=token)
