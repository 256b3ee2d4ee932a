"""The boto3 versions that AgentCore operations require, which are above the package's own minimum.

The version is checked before a request is sent, because an older botocore does not only reject unknown
operations and parameters: it also drops unknown response fields, such as `nextToken`, without an error.
"""

import re

lazy import botocore

from ..model.errors import InputError

# The first version whose service models have multi-dimensional evaluators.
_DEFAULT_MIN_VERSION = "1.43.118"
# The first version with StopRuntimeSession, which follows every invoked session.
_RUNTIME_MIN_VERSION = "1.40.46"
_MIN_VERSION_BY_OPERATION = frozendict(
    FilterLogEvents="1.39.0",
    InvokeAgentRuntime=_RUNTIME_MIN_VERSION,
    StopRuntimeSession=_RUNTIME_MIN_VERSION,
)


def validate_boto3_version(operation: str) -> None:
    """Raise `InputError` if the installed boto3 is too old for `operation`, such as "Evaluate"."""
    required_version = _MIN_VERSION_BY_OPERATION.get(operation, _DEFAULT_MIN_VERSION)
    # botocore contains the service models, and each boto3 requires the botocore of the same version.
    installed_version = botocore.__version__
    if _parse_version(installed_version) < _parse_version(required_version):
        raise InputError(
            f"the AWS operation {operation} requires boto3 and botocore {required_version} or later, but "
            f'botocore {installed_version} is installed. Run `pip install "boto3>={required_version}"`.'
        )


def _parse_version(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version))
