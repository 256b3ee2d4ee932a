"""The `Check.JsonSchema` evaluator."""

import copy
import difflib
import functools
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, override

from pydantic import Field
lazy import jsonschema
lazy from referencing import Registry
lazy from referencing.jsonschema import specification_with

from ..config import Config
from ..judges.manager import Judge, JudgeManager
from ..model.base import compute_digest, truncate_text
from ..model.case import Case
from ..model.errors import InputError
from .arguments import format_value
from .base import Options, Score, Target
from .internals import InternalEvaluator
from .patterns import has_exact_match
lazy from ..formats.document import read_document

# Valid keywords that have no entry in a validator class's `VALIDATORS`.
_NON_VALIDATING_KEYWORDS = frozenset(
    {"$id", "id", "$schema", "$defs", "$anchor", "definitions", "minContains", "maxContains"}
)
_MAX_REPORTED_ERRORS = 10


class SchemaOptions(Options):
    json_schema: bool | str | dict[str, Any] | None = Field(default=None, alias="schema")
    """The schema, or the path of a schema file relative to the project root."""


class JsonSchema(InternalEvaluator):
    name = "Check.JsonSchema"
    level = "TRACE"
    description = "Each structured output, or else each reply as JSON, fits `schema`."
    options: SchemaOptions = SchemaOptions()

    def _load_schema(self, config: Config) -> Any:
        """Return the `schema` option, read from its file if it is a path."""
        schema = self.options.json_schema
        return read_document(config.root / schema) if isinstance(schema, str) else schema

    @override
    def identity(self, config: Config) -> dict[str, str]:
        schema_digest = compute_digest(self._load_schema(config))
        return {**super().identity(config), "options": schema_digest, "revision": "2"}

    @override
    def prepare(self, panel: JudgeManager, cases: Sequence[Case]) -> None:
        schema = self._load_schema(panel.config)
        if schema is None:
            raise self.build_missing_option_error("schema", panel.config)
        location = f"{panel.config.format_location('evaluators', self.name)}: schema"
        validator_class = jsonschema.validators.validator_for(schema if isinstance(schema, Mapping) else {})
        try:
            validator_class.check_schema(schema)
        except jsonschema.SchemaError as error:
            raise InputError(f"{location}: not a JSON Schema: {error.message}.") from None
        schema = copy.deepcopy(schema)
        format_checker = jsonschema.FormatChecker()
        format_checker.checkers.update(validator_class.FORMAT_CHECKER.checkers)
        subschemas = list(_iter_subschemas(schema, validator_class))
        for subschema in subschemas:
            _validate_keywords(subschema, validator_class, location)
            _validate_format(subschema, format_checker.checkers, location)
            _remove_dialect(subschema, validator_class, location)
        self._property_names = {name for subschema in subschemas for name in _list_properties(subschema)}
        self._has_property_patterns = any("patternProperties" in subschema for subschema in subschemas)
        keywords = {"pattern": _check_pattern}
        extended_class = jsonschema.validators.extend(validator_class, keywords)  # type: ignore[no-untyped-call]
        # An empty registry prevents a remote `$ref` from being fetched.
        self._create_validator = functools.partial(
            extended_class, registry=Registry(), format_checker=format_checker
        )
        self._validator = self._create_validator(schema)

    def _get_validator(self, instance: Any) -> Any:
        """Return a validator for `instance` that runs none of the schema's patterns without a timeout."""
        if not self._has_property_patterns:
            return self._validator
        # `jsonschema` searches with `patternProperties` in three keywords, so they are resolved beforehand.
        schema = copy.deepcopy(self._validator.schema)
        property_names = sorted(set(_iter_property_names(instance)))
        for subschema in list(_iter_subschemas(schema, type(self._validator))):
            if "patternProperties" in subschema:
                subschema["patternProperties"] = {
                    _ResolvedPattern.resolve(pattern, property_names): property_schema
                    for pattern, property_schema in subschema["patternProperties"].items()
                }
        return self._create_validator(schema)

    @override
    def score(self, target: Target, judge: Judge) -> Iterable[Score]:
        response = target.turn.response or ""
        output = target.turn.output
        # A schema that names no key of the output describes the reply, as in {"result": "<JSON>"}.
        if isinstance(output, dict) and not self._property_names.isdisjoint(output):
            return [self._score_instance(output)]
        try:
            # `int` rejects NaN and Infinity, which are not valid JSON.
            instance = json.loads(response, parse_constant=int)
        except ValueError, RecursionError:
            return [Score.from_bool(False, f"the reply is not JSON: {format_value(response)}")]
        return [self._score_instance(instance)]

    def _score_instance(self, instance: Any) -> Score:
        messages = [
            f"{error.json_path}: {truncate_text(error.message, 200)}"
            for error in self._get_validator(instance).iter_errors(instance)
        ]
        return Score.check(not messages, "\n".join(messages[:_MAX_REPORTED_ERRORS]))


class _ResolvedPattern(str):
    """A pattern that lists the names that a schema's pattern matches. Messages show the original."""

    original: str

    @classmethod
    def resolve(cls, pattern: str, names: Iterable[str]) -> Self:
        alternatives = [rf"{re.escape(name)}\Z" for name in names if has_exact_match(pattern, name)]
        # The comment keeps two patterns that match the same names distinct.
        resolved = cls(rf"(?#{compute_digest(pattern)})\A(?:{'|'.join(alternatives) or '(?!)'})")
        resolved.original = pattern
        return resolved

    @override
    def __repr__(self) -> str:
        return repr(self.original)


def _check_pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[Any]:
    """Implement the `pattern` keyword with a timeout."""
    if validator.is_type(instance, "string") and not has_exact_match(pattern, instance):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


def _list_properties(subschema: Mapping[str, Any]) -> list[str]:
    """Return the property names that `subschema` describes or requires."""
    required = subschema.get("required")
    return [*subschema.get("properties", ()), *(required if isinstance(required, list) else ())]


def _iter_property_names(instance: Any) -> Iterator[str]:
    """Yield the keys of the objects at any depth of `instance`."""
    if isinstance(instance, dict):
        yield from instance
        instance = list(instance.values())
    if isinstance(instance, list):
        for item in instance:
            yield from _iter_property_names(item)


def _validate_keywords(subschema: Mapping[str, Any], validator_class: Any, location: str) -> None:
    """Raise `InputError` for a misspelled keyword in `subschema`, which validation would silently ignore."""
    for keyword in subschema:
        is_known = keyword in validator_class.VALIDATORS or keyword in _NON_VALIDATING_KEYWORDS
        if is_known or keyword.startswith("x-"):
            continue
        if suggestions := difflib.get_close_matches(keyword, validator_class.VALIDATORS, cutoff=0.75):
            raise InputError(f"{location}: unknown keyword {keyword!r}. Did you mean {suggestions[0]!r}?")


def _validate_format(subschema: Mapping[str, Any], known_formats: Collection[str], location: str) -> None:
    """Raise `InputError` for a `format` that has no checker, which validation would silently ignore."""
    format_name = subschema.get("format")
    if format_name is not None and format_name not in known_formats:
        raise InputError(
            f"{location}: the format {format_name!r} cannot be checked. For JSON Schema's standard formats, "
            "run `pip install 'jsonschema[format-nongpl]'`. Replace any other with a `pattern`, or remove it."
        )


def _remove_dialect(subschema: dict[str, Any], validator_class: Any, location: str) -> None:
    """Remove `$schema`, at which `jsonschema` would revert to its own `pattern` keyword."""
    if jsonschema.validators.validator_for(subschema, default=validator_class) is not validator_class:
        raise InputError(
            f"{location}: a subschema has the `$schema` {subschema['$schema']!r}. Use one dialect throughout."
        )
    subschema.pop("$schema", None)


def _iter_subschemas(schema: Any, validator_class: Any) -> Iterator[dict[str, Any]]:
    """Yield `schema` and all its subschemas, except the boolean ones."""
    if not isinstance(schema, dict):
        return
    yield schema
    specification = specification_with(validator_class.META_SCHEMA["$schema"])
    for subschema in specification.subresources_of(schema):
        yield from _iter_subschemas(subschema, validator_class)
