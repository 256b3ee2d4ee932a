import pytest

from pytest_agenteval.agentcore.logs import iter_log_events
from pytest_agenteval.config import Config
from pytest_agenteval.judges.protocol import Throttled
from pytest_agenteval.model.errors import InputError, StopRun


def test_iter_log_events_reads_all_pages_and_groups_oldest_first(aws):
    aws.logs.page_size = 3
    for timestamp in range(20):
        aws.logs.put("even" if timestamp % 2 == 0 else "odd", f"at {timestamp}", timestamp=timestamp)
    events = list(iter_log_events(Config(), ["odd", "even"], 5))
    assert [event[1:] for event in events] == [(timestamp, f"at {timestamp}") for timestamp in range(5, 20)]
    assert len({event[0] for event in events}) == 15


@pytest.mark.parametrize(
    ("code", "exception_type", "expected_message"),
    [
        ("AccessDenied", StopRun, "Allow logs:FilterLogEvents"),
        ("Throttling", Throttled, "AWS is throttling logs:FilterLogEvents"),
        ("ExpiredToken", StopRun, "Sign in again"),
        ("ResourceNotFound", StopRun, "aws/spans does not exist. Turn on Transaction Search"),
    ],
)
def test_service_error_raises_instead_of_returning_no_events(aws, code, exception_type, expected_message):
    aws.inject_error("FilterLogEvents", code)
    with pytest.raises(exception_type, match=expected_message):
        list(iter_log_events(Config(), ["aws/spans"], 0))


@pytest.mark.parametrize(
    ("variables", "expected_message"),
    [
        (["AWS_DEFAULT_REGION"], "no AWS region is set"),
        (["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"], "no AWS credentials were found"),
    ],
)
def test_missing_region_or_credentials_raises_specific_input_error(
    aws, monkeypatch, variables, expected_message
):
    for name in variables:
        monkeypatch.delenv(name)
    with pytest.raises(InputError, match=expected_message):
        list(iter_log_events(Config(), ["aws/spans"], 0))
    assert not aws.requests
