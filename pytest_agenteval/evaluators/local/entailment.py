"""An entailment model on the CPU, shared by all the evaluators and threads of a process."""

import atexit
import functools
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ...model.base import truncate_text
from ...model.errors import CannotScore, InputError

type Pair = tuple[str, str]
"""A premise, and a claim that it may entail."""
type _Window = dict[str, list[int]]
"""The tokenizer's output for a claim and one slice of its premise."""
type _Row = tuple[Pair, _Window]

# The probability at which callers stop trying other premises or answers.
HIGH_CONFIDENCE = 0.9
_MAX_INPUT_TOKENS = 512
# The model's accuracy drops on longer premises.
_MAX_PREMISE_TOKENS = 256
_WINDOW_OVERLAP_TOKENS = 64
_BATCH_TOKENS = 1024
# The fixed cost of a batch: the default model recomputes its position tables for each one.
_BATCH_OVERHEAD_TOKENS = 64


class Prediction(NamedTuple):
    """The model's class probabilities for a pair. The remainder is the probability of "neutral"."""

    entailment: float
    contradiction: float

    def adjust_entailment(self, log_odds: float) -> float:
        """Return the entailment probability after adding `log_odds` to its log-odds."""
        weighted = self.entailment * math.exp(log_odds)
        return weighted / (weighted + 1 - self.entailment)


class _Request:
    """One thread's call of `predict`. `result` is None until some thread has processed it."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        self.result: list[Prediction] | CannotScore | None = None


class EntailmentModel:
    """A thread-safe wrapper of a Hugging Face tokenizer and sequence classifier."""

    def __init__(self, tokenizer: Any, network: Any, name: str) -> None:
        self._tokenizer = tokenizer
        self._network = network
        labels = {label.lower(): index for index, label in network.config.id2label.items()}
        if not {"entailment", "contradiction"} <= labels.keys():
            raise InputError(
                f"{name} is not an entailment model: its labels are {', '.join(labels)}. "
                "Set `model` to one with the labels entailment, neutral and contradiction."
            )
        self._label_indices = [labels["entailment"], labels["contradiction"]]
        self._max_tokens = min(
            _MAX_INPUT_TOKENS, tokenizer.model_max_length, network.config.max_position_embeddings
        )
        self._pending_requests: list[_Request] = []
        self._lock = threading.Lock()
        self._is_closed = False
        atexit.register(self._close)

    def predict(self, pairs: Sequence[Pair]) -> list[Prediction]:
        """Return a prediction for each pair. Raise `CannotScore` if a claim is too long.

        The thread that acquires the lock also processes all pending requests, which makes batches larger.
        """
        if not pairs:
            return []
        request = _Request(pairs)
        self._pending_requests.append(request)
        with self._lock:
            if request.result is None:
                pending = [self._pending_requests.pop() for _ in range(len(self._pending_requests))]
                self._process_requests(list(dict.fromkeys([request, *pending])))
        if isinstance(request.result, CannotScore):
            raise request.result
        assert request.result is not None
        return request.result

    def _process_requests(self, requests: Sequence[_Request]) -> None:
        """Set each request's `result`. Each pair uses its window with the highest entailment."""
        windows_by_pair: dict[Pair, list[_Window]] = {}
        for request in requests:
            new_pairs = [pair for pair in request.pairs if pair not in windows_by_pair]
            try:
                windows_by_pair |= {pair: self._tokenize_windows(*pair) for pair in new_pairs}
            except CannotScore as error:
                request.result = error
        rows = [(pair, window) for pair, windows in windows_by_pair.items() for window in windows]
        best_predictions: dict[Pair, Prediction] = {}
        for batch in _iter_batches(rows):
            predictions = self._run_batch([window for _, window in batch])
            for (pair, _), prediction in zip(batch, predictions, strict=True):
                best_predictions[pair] = max(prediction, best_predictions.get(pair, prediction))
        for request in requests:
            if request.result is None:
                request.result = [best_predictions[pair] for pair in request.pairs]

    def _tokenize_windows(self, premise: str, claim: str) -> list[_Window]:
        """Tokenize all of `premise` as overlapping windows, each paired with the whole `claim`."""
        premise = premise.encode("utf-8", "replace").decode()
        claim = claim.encode("utf-8", "replace").decode()
        claim_tokens = len(self._tokenizer(claim, verbose=False)["input_ids"])
        max_claim_tokens = self._max_tokens // 2
        if claim_tokens > max_claim_tokens:
            raise CannotScore(
                f"this sentence is too long for the local model ({claim_tokens} tokens, and the limit is "
                f"{max_claim_tokens}): {truncate_text(claim, 80)!r}"
            )
        encoded = self._tokenizer(
            [premise],
            [claim],
            truncation="only_first",
            max_length=min(self._max_tokens, claim_tokens + _MAX_PREMISE_TOKENS),
            stride=min(_WINDOW_OVERLAP_TOKENS, self._max_tokens // 8),
            return_overflowing_tokens=True,
        )
        input_names = [name for name in self._tokenizer.model_input_names if name in encoded]
        window_count = len(encoded["input_ids"])
        return [{name: encoded[name][index] for name in input_names} for index in range(window_count)]

    def _run_batch(self, windows: list[_Window]) -> list[Prediction]:
        """Run one forward pass, and return a prediction for each window."""
        import torch  # optional; `load_model` has checked that it is installed

        if self._is_closed:
            raise CannotScore("the local model is closed because the process is exiting.")
        with torch.inference_mode():
            inputs = self._tokenizer.pad(windows, return_tensors="pt")
            probabilities = self._network(**inputs).logits.softmax(-1)
            return [Prediction(*row) for row in probabilities[:, self._label_indices].tolist()]

    def _close(self) -> None:
        """Reject new batches and wait for the current one.

        Python aborts if it exits while a daemon thread is running torch code.
        """
        self._is_closed = True
        with self._lock:
            pass


def _iter_batches(rows: Sequence[_Row]) -> Iterator[list[_Row]]:
    """Yield batches of rows with similar token counts, to minimize padding."""
    batch: list[_Row] = []
    for row in sorted(rows, key=_count_tokens):
        token_count = _count_tokens(row)
        padding = sum(token_count - _count_tokens(shorter_row) for shorter_row in batch)
        if token_count * len(batch) >= _BATCH_TOKENS or padding > _BATCH_OVERHEAD_TOKENS:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def _count_tokens(row: _Row) -> int:
    _, window = row
    return len(window["input_ids"])


@functools.cache
def load_model(name: str, revision: str | None) -> EntailmentModel:
    """Load a model from the directory or Hugging Face id `name`, without running remote code or pickles."""
    try:
        import torch
        import transformers
    except ImportError:
        raise InputError("the `local` extra is missing. Run: pip install 'pytest-agenteval[local]'") from None
    load_options = {"revision": revision, "trust_remote_code": False}
    # transformers logs warnings about unused weights, which are harmless. Missing weights are checked below.
    original_verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        # Under `-W error`, deprecation warnings inside the libraries would abort loading.
        with warnings.catch_warnings(action="ignore"):
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, **load_options)
            network, loading_info = transformers.AutoModelForSequenceClassification.from_pretrained(
                name, use_safetensors=True, output_loading_info=True, **load_options
            )
    except Exception as error:  # the hub, the tokenizer and safetensors raise unrelated exception types
        detail = truncate_text(" ".join(str(error).split()), 300)
        raise InputError(
            f"the model {name} cannot be loaded. Check its name and the network connection, or set `model` "
            f"to a directory that contains it. ({detail})"
        ) from None
    finally:
        transformers.logging.set_verbosity(original_verbosity)
    if missing_weights := loading_info["missing_keys"]:
        raise InputError(
            f"{name} is not an entailment model: the weight {min(missing_weights)} is missing. "
            "Set `model` to one that was trained for entailment."
        )
    return EntailmentModel(tokenizer, network.to(torch.float32).eval(), name)
