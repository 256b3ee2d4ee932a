"""The judge clients, budget and verdict store of a run. Every model request uses this module."""

import dataclasses
import json
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from pluggy import HookRelay

from ..config import NO_JUDGE, Config
from ..model.base import compute_digest, to_jsonable
from ..model.errors import CannotScore, InputError, format_suggestion
from ..model.result import JudgeUsage
from ..model.session import Usage
from .prices import compute_cost, prefetch_price_list
from .protocol import JudgeClient, OverBudget, Reply, Request, Role
from .rate_limiting import CircuitBreaker, ConcurrencyLimiter
from .response_parsing import InvalidAnswer
from .store import StoredResponse, StoreRequest, VerdictStore
from .truncation import validate_prompt_was_read

_SPEC_HINT = "Write bedrock:MODEL_ID, or MODEL after openai:, anthropic:, azure:, gemini: or ollama:."
_MAX_QUOTED_RESPONSE_CHARACTERS = 4000
_TOKEN_LIMIT_STOP_REASONS = ("length", "max_tokens")


class JudgeManager:
    """The clients, circuit breakers and budget that all judges in one process share.

    A `spec` parameter identifies a judge as `provider:model`, or by its name in `config.judges`.
    """

    def __init__(
        self, config: Config, hook: HookRelay, store: VerdictStore, limiter: ConcurrencyLimiter
    ) -> None:
        self.config = config
        self.store = store
        self.budget = config.budget
        """The maximum cost of this process's requests, in US dollars."""
        self.stop_reason: str | None = None
        """Why the run must stop, once a judge is unavailable or the budget is exhausted."""
        self._total_cost = 0.0
        self._hook = hook
        self._limiter = limiter
        self._clients: dict[str, JudgeClient] = {}
        self._circuit_breakers: dict[str, CircuitBreaker] = {}
        self._lock = threading.RLock()
        self._request_locks: weakref.WeakValueDictionary[str, threading.RLock] = weakref.WeakValueDictionary()

    def require_judge(self, spec: str | None, needed_by: str) -> str:
        """Return `spec`, or else `config.judge`. Raise `InputError` if that judge is unset or unusable.

        `needed_by` names the caller in the error message. Replay mode creates no client.
        """
        spec = spec or self.config.judge
        if not spec or spec == NO_JUDGE:
            raise InputError(
                f"{needed_by} needs a judge. Set `judge` in {self.config.format_location()} "
                f"or pass --agenteval-judge. {_SPEC_HINT}"
            )
        if self.store.mode != "replay":
            self.get_client(spec)
        return spec

    def get_client(self, spec: str) -> JudgeClient:
        """Return the client for `spec`, creating it on first use."""
        with self._lock:
            if spec not in self._clients:
                self._clients[spec] = self._create_client(spec)
            return self._clients[spec]

    def _create_client(self, spec: str) -> JudgeClient:
        """Create a client with the `pytest_agenteval_judge` hook. Raise `InputError` on failure."""
        settings = self.config.get_judge_settings(spec)
        provider, _, model = settings.model.partition(":")
        client: JudgeClient | None = None
        if model:
            try:
                client = self._hook.pytest_agenteval_judge(
                    provider=provider, model=model, config=self.config, settings=settings
                )
            except InputError as error:
                raise InputError(f"the judge {spec} cannot be used: {error}") from None
        elif self.config.judges:
            raise InputError(f"unknown judge {spec!r}. {format_suggestion(spec, self.config.judges)}")
        if not client:
            raise InputError(f"unknown judge {settings.model!r}. {_SPEC_HINT}")
        if self.budget is not None and compute_cost(Usage(model=settings.model)) is None:
            raise InputError(
                f"the price of {settings.model} is unknown, so `budget` cannot be enforced. Remove `budget`."
            )
        return client

    def get_endpoint(self, spec: str) -> str | None:
        """Return the endpoint that stored responses of `spec` must come from, or None for any."""
        if self.store.mode == "replay":
            return None
        return getattr(self.get_client(spec), "endpoint", None)

    def get_circuit_breaker(self, service_name: str) -> CircuitBreaker:
        """Return the circuit breaker for `service_name`, creating it on first use."""
        with self._lock:
            if service_name not in self._circuit_breakers:
                circuit_breaker = CircuitBreaker(service_name, self._limiter, self.config.judge_timeout)
                self._circuit_breakers[service_name] = circuit_breaker
            return self._circuit_breakers[service_name]

    def get_request_lock(self, cache_key: str) -> AbstractContextManager[Any]:
        """Return the lock for `cache_key`, so that identical requests all use the one stored response."""
        with self._lock:
            return self._request_locks.setdefault(cache_key, threading.RLock())

    def check_budget(self) -> None:
        """Raise `OverBudget` if the total cost has reached `budget`."""
        if self.budget is not None and self._total_cost >= self.budget:
            raise OverBudget(f"the budget of ${self.config.budget:g} is spent. Raise --agenteval-budget.")

    def add_cost(self, dollars: float) -> None:
        """Add `dollars` to the total cost that `check_budget` compares with the budget."""
        with self._lock:
            self._total_cost += dollars

    def close(self) -> None:
        """Cancel pending retries, and close each client that has a `close` method."""
        for circuit_breaker in self._circuit_breakers.values():
            circuit_breaker.open_circuit("the run has ended")
        for client in self._clients.values():
            if hasattr(client, "close"):
                client.close()


@dataclass(slots=True)
class Judge:
    """One evaluator's access to a model during one trial, with a record of its token usage and cost."""

    manager: JudgeManager
    evaluator: str
    trial: int
    spec: str | None = None
    usage_records: list[JudgeUsage] = field(default_factory=list)

    def ask[T](self, request: Request, parse: Callable[[str], T]) -> T:
        """Return the response to `request`, from the verdict store or the model, converted by `parse`.

        If `parse` raises `InvalidAnswer`, send one correction request.
        """
        spec = self.manager.require_judge(self.spec, self.evaluator)
        config = self.manager.config
        key_data: list[object] = [request.system, request.prompt, request.schema, request.follow_up]
        key_data.append(config.judge_temperature)
        if spec in config.judges:
            key_data.append([config.judges[spec].model, config.judges[spec].options])
        return self._load_or_fetch(
            spec,
            key_data,
            self.manager.get_endpoint(spec),
            lambda: self._fetch_valid_response(spec, request, parse),
            parse,
        )

    def _fetch_valid_response[T](
        self, spec: str, request: Request, parse: Callable[[str], T]
    ) -> tuple[str, StoredResponse[T]]:
        """Return the model's response text and its parsed value, after at most one correction request."""
        reply = self._send_request(spec, request)
        validate_prompt_was_read(request, reply)
        try:
            return _parse_reply(reply, parse)
        except InvalidAnswer as error:
            first_error = error
        correction_request = _build_correction_request(request, reply.text, first_error)
        corrected_reply = self._send_request(spec, correction_request)
        validate_prompt_was_read(correction_request, corrected_reply, reply.usage.input_tokens)
        try:
            return _parse_reply(corrected_reply, parse)
        except InvalidAnswer as second_error:
            message = f"the judge {spec} returned two invalid responses: {second_error}"
            if corrected_reply.cut_short in _TOKEN_LIMIT_STOP_REASONS:
                message += ". Raise `judge_max_tokens`, which includes the model's reasoning."
            final_error = InvalidAnswer(message)
            final_error.partial = second_error.partial or first_error.partial
            raise final_error from None

    def _send_request(self, spec: str, request: Request) -> Reply:
        """Send `request` to the judge `spec` with retries, and record its usage."""
        client = self.manager.get_client(spec)
        prefetch_price_list()

        def send_and_record_usage() -> Reply:
            reply = client.complete(request)
            self.record_usage(spec, reply.usage)
            return reply

        return self.call_with_retries(spec, send_and_record_usage)

    def load_or_fetch[T](
        self, model: str, key_data: object, fetch: Callable[[], tuple[str, T]], parse: Callable[[str], T]
    ) -> T:
        """Return the parsed response stored for `model`, this trial and `key_data`, or fetch and store one.

        `fetch` returns the response text to store and its parsed value.
        """

        def fetch_without_response_model() -> tuple[str, StoredResponse[T]]:
            response_text, value = fetch()
            return response_text, StoredResponse(value, None)

        return self._load_or_fetch(model, key_data, None, fetch_without_response_model, parse)

    def _load_or_fetch[T](
        self,
        model: str,
        key_data: object,
        endpoint: str | None,
        fetch: Callable[[], tuple[str, StoredResponse[T]]],
        parse: Callable[[str], T],
    ) -> T:
        cache_key = compute_digest([model, self.trial, key_data], length=32)
        request_text = json.dumps(key_data, ensure_ascii=False, sort_keys=True, default=to_jsonable)
        store_request = StoreRequest(cache_key, request_text, endpoint)
        with self.manager.get_request_lock(cache_key):
            cached = self.manager.store.load(store_request, parse)
            if cached:
                self._append_record(model, cached.response_model, reused=1, cost=0)
                return cached.value
            response_text, response = fetch()
            stored_text = self.manager.store.save(
                store_request,
                response_text,
                judge=model,
                response_model=response.response_model,
                evaluator=self.evaluator,
                trial=self.trial,
            )
            # A later request may quote the value, so it must equal the one that the store will return.
            return response.value if stored_text == response_text else parse(stored_text)

    def call_with_retries[T](self, model: str, send_request: Callable[[], T]) -> T:
        """Return `send_request()`, applying the run's concurrency limit, retries and budget."""

        def send_within_budget() -> T:
            self.manager.check_budget()
            return send_request()

        circuit_breaker = self.manager.get_circuit_breaker(f"the judge {model}")
        return circuit_breaker.call_with_retries(send_within_budget)

    def record_usage(self, model: str, usage: Usage) -> None:
        """Append one request's `usage` to `usage_records`, and count its cost against the budget."""
        cost = _compute_request_cost(self.manager.config.get_judge_settings(model).model, usage)
        self.manager.add_cost(cost or 0)
        token_counts = usage.model_dump(exclude={"model", "cost"})
        self._append_record(model, usage.model, requests=1, cost=cost, **token_counts)

    def _append_record(self, model: str, response_model: str | None, **fields: Any) -> None:
        response_models = (response_model,) if response_model else ()
        record = JudgeUsage(evaluator=self.evaluator, model=model, response_models=response_models, **fields)
        self.usage_records.append(record)


def _compute_request_cost(requested_model: str, usage: Usage) -> float | None:
    """Return the cost of `usage` at the price of the model that answered, or else of `requested_model`."""
    if usage.model:
        provider = requested_model.partition(":")[0]
        cost = compute_cost(usage.replace(model=f"{provider}:{usage.model}"))
        if cost is not None:
            return cost
    return compute_cost(usage.replace(model=requested_model))


def _parse_reply[T](reply: Reply, parse: Callable[[str], T]) -> tuple[str, StoredResponse[T]]:
    """Return the text of `reply` and its parsed value. Raise `InvalidAnswer` if it is incomplete."""
    if reply.refusal:
        raise InvalidAnswer(f"the request was refused ({reply.refusal})")
    if reply.cut_short:
        raise InvalidAnswer(f"the reply was cut off ({reply.cut_short}), so it must be briefer")
    return reply.text, StoredResponse(parse(reply.text), reply.usage.model)


def _build_correction_request(request: Request, response_text: str, error: CannotScore) -> Request:
    """Return `request` extended by the invalid `response_text` and a user message that reports `error`."""
    instruction = f"That answer cannot be used: {error}. Give the whole answer again, in the form asked for."
    quoted_response = response_text.strip()[:_MAX_QUOTED_RESPONSE_CHARACTERS] or "(nothing)"
    messages: list[tuple[Role, str]] = [("assistant", quoted_response), ("user", instruction)]
    return dataclasses.replace(request, follow_up=(*request.follow_up, *messages))
