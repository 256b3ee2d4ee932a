"""Resolution of the log groups that contain a project's production sessions, and fetching of the sessions."""

from collections.abc import Iterator, Sequence

from ..config import Config
from ..model.errors import CannotScore, InputError
from ..model.session import Session
from .account import Account
from .online import read_online_config
from .runtime import parse_runtime
from .telemetry import SHARED_SPAN_GROUP, Telemetry, parse_complete_session
from .transcript import Document


def find_telemetry(
    config: Config, online_name: str | None, log_groups: Sequence[str], service_name: str | None
) -> Telemetry:
    """Return the source of the agent's spans.

    An empty `log_groups` or `service_name` is taken from the first of these that sets it: the online
    configuration `online_name`, the deployed agent, the `aws` table, and the only online configuration.
    """
    account = Account.from_config(config)
    fallbacks: list[Telemetry] = []
    if online_name:
        fallbacks.append(_build_online_telemetry(config, online_name))
    if runtime := parse_runtime(config.agent):
        if not online_name and not log_groups:
            account = account.get_regional_account(runtime.get_arn_component("region"))
        fallbacks.append(runtime.build_telemetry(account))
    fallbacks.append(Telemetry(account, account.settings.log_groups, account.settings.service_name))
    if len(config.online) == 1:
        (only_name,) = config.online
        fallbacks.append(_build_online_telemetry(config, only_name))
    for fallback in fallbacks:
        log_groups = log_groups or fallback.log_groups
        service_name = service_name or fallback.service_name
    if not log_groups or not service_name:
        raise InputError(
            "the log groups or the service name of the agent's spans are not set. Pass --online NAME, or "
            "--log-group and --service-name, or set `log_groups` and `service_name` in "
            f"{config.format_location('aws')}."
        )
    return Telemetry(account, log_groups, service_name)


def _build_online_telemetry(config: Config, name: str) -> Telemetry:
    """Return the spans that the online configuration `name` reads. AWS adds `aws/spans` to its groups."""
    online_config = read_online_config(config, name)
    log_groups = online_config.log_groups
    if log_groups and SHARED_SPAN_GROUP not in log_groups:
        log_groups = [*log_groups, SHARED_SPAN_GROUP]
    return Telemetry(Account.from_config(config), log_groups, online_config.service_name)


def fetch_sessions(
    telemetry: Telemetry, session_ids: Sequence[str], start_time: float
) -> Iterator[tuple[str, Session | CannotScore]]:
    """Yield each id with its session, or with a `CannotScore` if its spans are missing or incomplete."""
    for session_id, documents in telemetry.fetch_documents(session_ids, start_time):
        yield session_id, try_parse_session(session_id, documents)


def try_parse_session(session_id: str, documents: Sequence[Document]) -> Session | CannotScore:
    """Return the session in `documents`, or a `CannotScore` if they are invalid or incomplete."""
    try:
        return parse_complete_session(documents).replace(id=session_id)
    except InputError as error:
        return CannotScore(f"session {session_id} in CloudWatch Logs: {error}")
