"""A strict fake AWS on loopback for integration tests. It follows the documented API and its edge cases.

Use the fixture with `from harness.aws import aws  # noqa: F401`, in a test module or a conftest.py.
"""

import functools
import threading

import botocore.session
import pytest

from harness.aws_control import Control
from harness.aws_evaluation import Evaluation
from harness.aws_logs import Logs
from harness.aws_protocol import Server, ServiceError
from harness.aws_runtime import Runtime

# Each new boto3 session would parse its service models again.
_create_cached_loader = functools.cache(botocore.session.create_loader)


class FakeAws:
    def __init__(self):
        self.logs = Logs()
        self.control = Control()
        self.evaluation = Evaluation(self.control, self.logs)
        self.runtime = Runtime(self.logs)
        self.requests = []
        """Each valid request, as (operation, input)."""
        self._services = [self.logs, self.control, self.evaluation, self.runtime]
        self._injected_errors = {}
        self._lock = threading.RLock()
        self._server = Server(self._handle_request)
        self.environment = self._server.environment
        self.authorization_headers = self._server.authorization_headers
        self.close = self._server.close

    def inject_error(self, operation, code, times=float("inf"), message="refused"):
        """Fail the next `times` calls of `operation` with `code`, such as "AccessDenied" or "Throttling"."""
        self._injected_errors[operation] = (times, ServiceError(code, message))

    def get_requests(self, operation):
        return [request for name, request in self.requests if name == operation]

    @property
    def writes(self):
        return [name for name, _ in self.requests if name.startswith(("Create", "Update", "Delete"))]

    def _handle_request(self, operation, request):
        with self._lock:
            self.requests.append((operation, request))
            remaining_count, error = self._injected_errors.get(operation, (0, None))
            if remaining_count > 0:
                self._injected_errors[operation] = (remaining_count - 1, error)
                raise error
            (service,) = (service for service in self._services if hasattr(service, operation))
            return getattr(service, operation)(**request)


@pytest.fixture
def aws(monkeypatch):
    """The fake, set as every client's endpoint. botocore's retries are disabled, so errors are immediate."""
    fake = FakeAws()
    for name, value in {**fake.environment, "AWS_MAX_ATTEMPTS": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(botocore.session, "create_loader", _create_cached_loader)
    yield fake
    fake.close()
