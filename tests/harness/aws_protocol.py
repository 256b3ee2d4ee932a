"""AWS wire protocols on loopback, validated against botocore's service models.

botocore does not check maximums or patterns before sending. This server rejects such values, as AWS does.
"""

import functools
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import botocore.session

_ENDPOINT_VARIABLES = {
    "bedrock-agentcore": "AWS_ENDPOINT_URL_BEDROCK_AGENTCORE",
    "bedrock-agentcore-control": "AWS_ENDPOINT_URL_BEDROCK_AGENTCORE_CONTROL",
    "logs": "AWS_ENDPOINT_URL_CLOUDWATCH_LOGS",
}
_STATUSES = {
    "Unauthorized": 401,
    "ServiceQuotaExceeded": 402,
    "AccessDenied": 403,
    "ResourceNotFound": 404,
    "Conflict": 409,
    "DuplicateId": 409,
    "RetryableConflict": 409,
    "RuntimeClientError": 424,
    "Throttling": 429,
    "ServiceUnavailable": 503,
    "InternalServer": 500,
}
_TYPES = {"string": str, "integer": int, "long": int, "boolean": bool, "list": list, "blob": bytes}
_TYPES |= {"structure": dict, "map": dict} | dict.fromkeys(["double", "float"], int | float)


class ServiceError(Exception):
    """An error response. `code` omits the "Exception" suffix."""

    def __init__(self, code, message="refused"):
        self.code = code
        self.message = message


@dataclass
class RawResponse:
    """A response body that is not the operation's JSON."""

    data: bytes
    content_type: str = "application/json"


@functools.cache
def get_service_model(service):
    return botocore.session.get_session().get_service_model(service)


def iter_violations(value, shape, path="request"):
    """Yield a message for each constraint of the botocore `shape` that `value` violates."""
    kind = shape.type_name
    if kind == "timestamp" or (kind == "structure" and shape.is_document_type):
        return
    if not isinstance(value, _TYPES[kind]):
        yield f"{path} is not a {kind}"
        return
    yield from _iter_limit_violations(value, shape.metadata, path)
    if kind == "list":
        for index, item in enumerate(value):
            yield from iter_violations(item, shape.member, f"{path}[{index}]")
    if kind == "map":
        for key, item in value.items():
            yield from iter_violations(key, shape.key, f"{path} key")
            yield from iter_violations(item, shape.value, f"{path}.{key}")
    if kind == "structure":
        yield from _iter_member_violations(value, shape, path)


def _iter_limit_violations(value, limits, path):
    size = len(value) if hasattr(value, "__len__") else value
    if not limits.get("min", size) <= size <= limits.get("max", size):
        yield f"{path} is outside {limits.get('min')}..{limits.get('max')}"
    if "pattern" in limits and not re.fullmatch(limits["pattern"], value):
        yield f"{path} does not match {limits['pattern']}"
    if "enum" in limits and value not in limits["enum"]:
        yield f"{path} is not one of {limits['enum']}"


def _iter_member_violations(value, shape, path):
    yield from (f"{path}.{key} is required" for key in shape.required_members if key not in value)
    if shape.is_tagged_union and len(value) != 1:
        yield f"{path} must have exactly one member"
    for key, item in value.items():
        if key in shape.members:
            yield from iter_violations(item, shape.members[key], f"{path}.{key}")
        else:
            yield f"{path}.{key} is not a known member"


@functools.cache
def _list_routes(service):
    model = get_service_model(service)
    operations = [model.operation_model(name) for name in model.operation_names]
    patterns = [
        re.sub(r"\{(\w+)\+?\}", r"(?P<\1>[^/]+)", operation.http["requestUri"]) for operation in operations
    ]
    return sorted(zip(patterns, operations, strict=True), key=lambda route: route[0].count("(?P"))


def _parse_request(method, target, headers, body):
    """Return the service name, the operation model, and the keyword arguments passed to boto3."""
    url = urlsplit(target)
    service, _, path = url.path[1:].partition("/")
    if service == "logs":
        operation_name = headers["x-amz-target"].split(".")[1]
        return service, get_service_model(service).operation_model(operation_name), json.loads(body)
    operation, match = next(
        (operation, match)
        for pattern, operation in _list_routes(service)
        if operation.http["method"] == method and (match := re.fullmatch(pattern, f"/{path}"))
    )
    shape = operation.input_shape
    payload = shape.serialization.get("payload")
    request = {payload: body} if payload else json.loads(body or "{}")
    values_by_location = {
        "uri": {name: unquote(value) for name, value in match.groupdict().items()},
        "querystring": dict(parse_qsl(url.query)),
        "header": headers,
    }
    for name, member in shape.members.items():
        if location := member.serialization.get("location"):
            value = values_by_location[location].get(member.serialization["name"])
            if value is not None:
                request[name] = int(value) if member.type_name == "integer" else value
    return service, operation, request


class Server(ThreadingHTTPServer):
    """Calls `handle_request(operation name, request)` for each valid request."""

    request_queue_size = 256

    def __init__(self, handle_request):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.handle_request = handle_request
        self.authorization_headers = {}
        """The last `Authorization` header of each operation."""
        self.environment = {
            variable: f"http://127.0.0.1:{self.server_port}/{service}"
            for service, variable in _ENDPOINT_VARIABLES.items()
        }
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        service, operation, request = _parse_request(self.command, self.path, self.headers, body)
        self.server.authorization_headers[operation.name] = self.headers["authorization"]
        status = operation.http.get("responseCode", 200)
        headers = {}
        try:
            if violations := list(iter_violations(request, operation.input_shape)):
                raise ServiceError("Validation", "; ".join(violations))
            response = self.server.handle_request(operation.name, request)
        except ServiceError as error:
            name = error.code if error.code.endswith("Error") else f"{error.code}Exception"
            status = 400 if service == "logs" else _STATUSES.get(error.code, 400)
            response = {"__type": name, "message": error.message}
            headers = {"x-amzn-ErrorType": name}
        raw = response if isinstance(response, RawResponse) else RawResponse(json.dumps(response).encode())
        self.send_response(status)
        for name, value in {
            **headers,
            "content-type": raw.content_type,
            "content-length": len(raw.data),
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(raw.data)

    do_GET = do_POST = do_PUT = do_DELETE = _serve  # noqa: N815

    def log_message(self, *args):
        pass
