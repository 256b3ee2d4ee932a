"""The ranking metrics, citations, and the `expected_documents` field."""

import json
import random

import pytest

from harness.catalog import get_outcomes, get_single_result
from pytest_agenteval import Case, Document, InputError, Session, ToolCall, Turn, evaluate, load_cases
from pytest_agenteval.evaluators.base import Target
from pytest_agenteval.evaluators.internals import get_internals
from pytest_agenteval.evaluators.retrieval.citations import Citations
from pytest_agenteval.evaluators.retrieval.ranking import NDCG, Precision, Recall
from pytest_agenteval.model.documents import Search

IDS = [f"d{number}" for number in range(12)]


def build_turn(*rankings, response="Done."):
    searches = [Search([Document(id=document_id) for document_id in ranking]) for ranking in rankings]
    return Turn(response=response).replace_searches(searches)


def compute_value(evaluator, turn, expected_documents, k=None):
    case = Case(scenario_id="case", expected_documents=expected_documents)
    (score,) = (
        get_internals(evaluator)
        .derive("derived", {"k": k}, "test")
        .score(Target(Session(turns=[turn]), case, 0), None)
    )
    return score.value


def test_metrics_equal_ir_measures_on_random_rankings():
    ir_measures = pytest.importorskip("ir_measures")
    generator = random.Random(16)
    for _ in range(300):
        ranking = generator.sample(IDS, generator.randint(1, len(IDS)))
        grades = {document_id: generator.randint(0, 3) for document_id in generator.sample(IDS, 5)}
        grades[generator.choice(IDS)] = generator.randint(1, 3)
        k = generator.randint(1, 15)
        equivalents = {
            ir_measures.SetR: (Recall(), None),
            ir_measures.SetP: (Precision(), None),
            ir_measures.nDCG: (NDCG(), None),
            ir_measures.R @ k: (Recall(), k),
            ir_measures.P @ k: (Precision(), k),
            ir_measures.nDCG @ k: (NDCG(), k),
        }
        run = {"query": {document_id: -float(index) for index, document_id in enumerate(ranking)}}
        expected_values = ir_measures.calc_aggregate(list(equivalents), {"query": grades}, run)
        for measure, (evaluator, cutoff) in equivalents.items():
            actual_value = compute_value(evaluator, build_turn(ranking), grades, cutoff)
            assert actual_value == pytest.approx(expected_values[measure]), (measure, ranking, grades)


def test_several_searches_give_each_document_its_best_rank():
    turn = build_turn("abc", "cd")
    assert [(document.id, document.rank) for document in turn.documents] == [
        ("a", 1),
        ("c", 1),
        ("b", 2),
        ("d", 2),
    ]
    assert compute_value(Recall(), turn, ["a", "c"], k=1) == 1
    assert compute_value(Precision(), turn, ["a"], k=1) == 0.5
    assert compute_value(NDCG(), turn, ["a", "c"]) == 1
    assert Turn(**turn.model_dump()) == turn


def test_ndcg_of_several_searches_is_below_one_if_a_document_is_missing():
    generator = random.Random(16)
    for _ in range(300):
        turn = build_turn(*(generator.sample(IDS, 3) for _ in range(4)))
        grades = {document_id: generator.randint(1, 3) for document_id in generator.sample(IDS, 3)}
        value = compute_value(NDCG(), turn, grades)
        assert value <= 1 if compute_value(Recall(), turn, grades) == 1 else value < 1


def test_chunks_of_one_document_gain_once():
    turn = Turn(response="Done.", documents=[Document(id="a", text=text) for text in ("One.", "Two.")])
    values = [compute_value(evaluator, turn, ["a", "b"]) for evaluator in (Recall(), Precision(), NDCG())]
    assert values == pytest.approx([0.5, 1, 0.613], abs=0.001)


@pytest.mark.parametrize(
    ("searches", "expected_value"), [([], 1), ([""], 0), (["b"], 0), (["", "a"], 1)], ids=repr
)
def test_turn_uses_earlier_documents_only_if_it_made_no_search(searches, expected_value):
    session = Session(turns=[build_turn("a"), build_turn(*searches)])
    result = get_single_result(evaluate(session, expected_documents=["a"]))
    assert (result.dimension, result.turn, result.value) == ("Retrieval.Recall", 1, expected_value)


def test_unanswered_or_absent_turn_does_not_pass():
    turns = [{"expected_documents": ["a"]}, {"expected_documents": ["b"]}]
    unanswered_session = Session(turns=[build_turn("a"), build_turn(response=None)])
    assert get_outcomes(evaluate(unanswered_session, turns=turns)) == ["passed", "failed"]
    assert get_outcomes(evaluate(Session(turns=[build_turn("a")]), turns=turns)) == ["error"]


def test_documents_without_ids_are_an_error():
    session = Session(turns=[Turn(response="Done.", documents=["Some text."])])
    result = get_single_result(evaluate(session, expected_documents=["a"]))
    assert (result.outcome, "have no id" in result.reason) == ("error", True)


def test_only_nonempty_expectation_needs_a_reader():
    session = Session(turns=[Turn(response="Hello.", tool_calls=[ToolCall(name="greet")])])
    assert get_outcomes(evaluate(session, "Retrieval.Citations", expected_documents=[])) == ["not_applicable"]
    assert get_outcomes(evaluate(session, expected_documents=[], expected_trajectory=["greet"])) == ["passed"]
    with pytest.raises(InputError, match="no evaluator in its stack reads `expected_documents`"):
        evaluate(session, "Retrieval.Citations", expected_documents=["a"])


@pytest.mark.parametrize(
    ("options", "response", "expected_outcome"),
    [
        ({}, "Yes [b], as before [a]. See [the site](https://example.com).", "passed"),
        ({}, "Yes [a, b].", "passed"),
        ({}, "Yes [a, c].", "failed"),
        ({}, "Yes.", "failed"),
        ({}, "- [x] Yes [b].", "passed"),
        ({}, '{"summary": "Yes [b].", "tags": ["hr"]}', "passed"),
        ({}, "[b] says yes.", "passed"),
        ({"pattern": r"\(see (\w+)\)"}, "Yes [sic] (see b).", "passed"),
        ({"pattern": r"\(see (\w+)\)"}, "Yes [b].", "failed"),
        ({"field": "meta.sources"}, '{"meta": {"sources": ["a", {"id": "b"}]}}', "passed"),
        ({"field": "sources"}, '{"sources": ["b", "c"]}', "failed"),
        ({"field": "sources"}, '{"sources": []}', "failed"),
        ({"field": "sources"}, "Yes [b].", "failed"),
    ],
)
def test_citations_must_exist_and_be_retrieved(options, response, expected_outcome):
    session = Session(turns=[build_turn("a"), build_turn("b", response=response)])
    evaluator = get_internals(Citations()).derive("citations", options, "test")
    assert get_outcomes(evaluate(session, evaluator)) == ["failed", expected_outcome]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pattern": "("}, "not a regular"),
        ({"pattern": "(a)(b)"}, "2 groups"),
        ({"pattern": "a", "field": "b"}, "both"),
    ],
)
def test_invalid_citation_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        get_internals(Citations()).derive("citations", options, "test")


@pytest.mark.parametrize(
    ("yaml_value", "csv_cell", "value"),
    [
        ("[leave policy, 4.10]", '"leave policy, 4.10"', ["leave policy", "4.10"]),
        ("a, b", "a;b", ["a", "b"]),
        ("{a: 2, 7: 0.5}", '"{""a"": 2, ""7"": 0.5}"', {"a": 2, 7: 0.5}),
        ("[]", "[]", []),
    ],
)
def test_expected_documents_load_equally_from_every_format(project, yaml_value, csv_cell, value):
    turn = {"input": "Hi", "expected_documents": value}
    paths = [
        project.write(
            "a.golden.yaml", f"scenario_id: c\nturns:\n- input: Hi\n  expected_documents: {yaml_value}"
        ),
        project.write("a.golden.csv", f"scenario_id,input,expected_documents\nc,Hi,{csv_cell}"),
        project.write("a.golden.json", json.dumps({"scenario_id": "c", "turns": [turn]})),
    ]
    case = Case(scenario_id="c", turns=[turn])
    fingerprints = {load_cases(path)[0].compute_fingerprint() for path in paths}
    assert fingerprints == {case.compute_fingerprint(), case.to_serializable().compute_fingerprint()}
    assert Case(scenario_id="c", turns=["Hi"]).compute_fingerprint() not in fingerprints


@pytest.mark.parametrize(
    ("yaml_value", "message"),
    [
        ("", "Write `\\[\\]` if no retrieval"),
        ("[a: 2]", "is not a document id"),
        ("{a: high}", "the grade of 'a'"),
        ("{a: -1}", "the grade of 'a'"),
        ("{a: 0}", "every grade is 0"),
    ],
)
def test_invalid_expected_documents_are_rejected(project, yaml_value, message):
    path = project.write("a.golden.yaml", f"scenario_id: c\ninput: Hi\nexpected_documents: {yaml_value}\n")
    with pytest.raises(InputError, match=message):
        load_cases(path)
