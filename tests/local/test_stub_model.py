"""The logic around the entailment model, with a stub model. test_real_model.py uses the real one."""

import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.project import build_messages
from pytest_agenteval import Session, ToolCall, Turn, evaluate
from pytest_agenteval.evaluators.local import models
from pytest_agenteval.evaluators.local.claims import extract_claims
from pytest_agenteval.evaluators.local.entailment import Prediction, load_model
from pytest_agenteval.evaluators.local.passages import Evidence
from pytest_agenteval.evaluators.local.text import extract_figure_variants, extract_figures, split_sentences
from pytest_agenteval.model.errors import InputError


class StubModel:
    """Predicts contradiction for a claim that contains "false", and entailment for any other."""

    def __init__(self):
        self.pairs = []

    def predict(self, pairs):
        self.pairs += pairs
        return [Prediction(0, 1) if "false" in claim else Prediction(1, 0) for _, claim in pairs]


@pytest.fixture
def model(project, monkeypatch):
    stub_model = StubModel()
    monkeypatch.setattr(models, "load_model", lambda *source: stub_model)
    return stub_model


@pytest.mark.parametrize(
    ("expected", "reply", "reason"),
    [
        ("It costs $40.", "It costs $400.", "the reply lacks 40, from 'It costs $40.'"),
        ("51", "-51", "the reply lacks 51, from '51'"),
        ("Sixty-four", "He is 65.", "the reply lacks 64, from 'Sixty-four'"),
        ("$40", "Forty-five dollars.", "the reply lacks 40, from '$40'"),
        ("$4", "Four hundred dollars.", "the reply lacks 4, from '$4'"),
        ("Take QX170.", "Take QZ170.", "the reply lacks qx170, from 'Take QX170.'"),
        ("Paris", "Lyon or Paris.", "the reply offers 'Paris' only as one possibility"),
        ("Paris", "Maybe Paris.", "the reply offers 'Paris' only as one possibility"),
        ("It shipped.", "It will be shipped.", "the reply promises, and does not report, 'It shipped.'"),
        ("It is true. It is false.", "So.", "the reply contradicts 'It is false.'"),
        ("Paris", " ", "the reply has no words"),
    ],
)
def test_correctness_fails_on_lexical_mismatch(model, expected, reply, reason):
    (result,) = evaluate(build_messages("Well?", reply), "Local.Correctness", expected_response=expected)
    assert (result.outcome, result.reason) == ("failed", reason)


@pytest.mark.parametrize(
    ("expected", "reply"),
    [
        ("Sixty-four", "64"),
        ("Seventeen", "17"),
        ("$2,350", "Two thousand three hundred and fifty dollars."),
        ("Two million", "2,000,000"),
        ("The 1970s", "In the 1970s."),
        ("The blue one.", "It is blue."),
    ],
)
def test_correctness_accepts_spelled_numbers(model, expected, reply):
    (result,) = evaluate(build_messages("Well?", reply), "Local.Correctness", expected_response=expected)
    assert result.outcome == "passed"


@pytest.mark.parametrize(
    ("expected", "reply", "value"),
    [
        ("September 19, 1977", "It was in 1977.", 0.4),
        ("1977", "In the 1970s.", 0.4),
        ("1970", "In the 1970s.", 0.4),
        ("1977", "In the 20th century.", 0.4),
        ("September 19, 1977", "September 20, 1977", 0),
        ("September 19, 1977", "It was not in 1977.", 0),
        ("$40", "$400", 0),
        ("$40", "When was it?", 0),
        ("It closed on September 19, 1977.", "It closed in 1977.", 0),
    ],
)
def test_imprecise_answer_fails_with_higher_score_than_wrong_answer(model, expected, reply, value):
    (result,) = evaluate(
        build_messages("When was it?", reply), "Local.Correctness", expected_response=expected
    )
    assert (result.outcome, result.value) == ("failed", value)


@pytest.mark.parametrize(
    ("continuation", "outcome"),
    [
        ("Actually, it is Lyon.", "failed"),
        ("Oh wait! It is Lyon.", "failed"),
        ("I misread that, it is Lyon.", "failed"),
        ("Sorry, I was slow. Paris it is. Actually, it is Lyon.", "failed"),
        ("So Paris, actually no, it is Lyon.", "failed"),
        ("Actually, it is Lyon. Sorry, I was slow.", "failed"),
        ("Sorry, I was slow.", "passed"),
        ("Lyon is actually nicer.", "passed"),
    ],
)
def test_self_correction_is_classified_without_preceding_text(model, continuation, outcome):
    model.predict = lambda pairs: [
        Prediction(0, 1) if "Lyon" in premise and "Paris" not in premise else Prediction(1, 0)
        for premise, _ in pairs
    ]
    session = build_messages("Where?", f"Paris. {continuation}")
    (result,) = evaluate(session, "Local.Correctness", expected_response="Paris")
    assert result.outcome == outcome


def test_expected_response_without_words_is_an_error(model):
    (result,) = evaluate(build_messages("Well?", "Yes"), "Local.Correctness", expected_response="...")
    assert result.outcome == "error"


def test_alternative_responses_require_separator(project, model):
    project.configure('evaluators.either = { base = "Local.Correctness", separator = " | " }')
    results = evaluate(
        build_messages("When?", "1984"), ["Local.Correctness", "either"], expected_response="1990 | 1984"
    )
    assert [result.outcome for result in results] == ["failed", "passed"]


def test_model_input_includes_user_question_and_excludes_user_statements(model):
    evaluate(
        build_messages("It was refunded. Is that so?", "Yes."),
        "Local.Correctness",
        expected_response="It is.",
    )
    assert model.pairs == [("Is that so? Yes.", "Is that so? It is.")]


def test_faithfulness_uses_only_tool_results_up_to_current_turn(model):
    turn_without_call = Turn(response="It costs $40.", tool_calls=[])
    turn_with_call = turn_without_call.replace(tool_calls=[ToolCall(name="price", result={"price": 40.0})])
    results = evaluate(
        Session(turns=[turn_without_call, turn_without_call, turn_with_call, turn_without_call]),
        "Local.Faithfulness",
    )
    assert [result.outcome for result in results] == ["failed", "failed", "passed", "passed"]
    assert results[0].reason == "no source gives 40: 'It costs $40.'"


def test_faithfulness_reads_documents_without_observed_tools(model):
    turns = [Turn(response=f"It costs ${price}.", documents=["The fee is $40."]) for price in (40, 50)]
    assert [result.outcome for result in evaluate(Session(turns=turns), "Local.Faithfulness")] == [
        "passed",
        "failed",
    ]


@pytest.mark.parametrize(("tool_result", "has_hint"), [({"fee": 40}, True), ("The fee is $40.", False)])
def test_faithfulness_failure_on_structured_result_names_groundedness(model, tool_result, has_hint):
    turn = Turn(response="It costs $50.", tool_calls=[ToolCall(name="price", result=tool_result)])
    (result,) = evaluate(Session(turns=[turn]), "Local.Faithfulness")
    assert (result.outcome, "Retrieval.Groundedness" in result.reason) == ("failed", has_hint)


@pytest.mark.parametrize(
    ("turn", "outcome"),
    [
        (Turn(response="It shipped."), "error"),
        (Turn(input="It shipped.", response="It shipped.", tool_calls=[]), "failed"),
        (Turn(input="It shipped.", response="You said it shipped.", tool_calls=[]), "passed"),
        (Turn(response="Would you like your $400 refund in cash?", tool_calls=[]), "failed"),
        (Turn(response="", tool_calls=[]), "failed"),
        (Turn(response="Hello! How can I help?", tool_calls=[]), "not_applicable"),
        (Turn(response="Fine.", tool_calls=[ToolCall(name="t", preamble="That is false.")]), "failed"),
    ],
)
def test_faithfulness_does_not_pass_without_evidence(model, turn, outcome):
    assert [result.outcome for result in evaluate(Session(turns=[turn]), "Local.Faithfulness")] == [outcome]


@pytest.mark.parametrize(
    ("question", "reply", "claims"),
    [
        ("Hi. Is it paid?", "No.", ["Is it paid? No."]),
        ("Is it paid?", "Yes, it is. Anything else?", ["Is it paid? Yes."]),
        ("Is it paid?", "Yes, it has shipped.", ["Is it paid? Yes.", "it has shipped."]),
        ("Is it paid?", "No payment is due.", ["No payment is due."]),
        ("So, is it paid?", "Of course!", ["So, is it paid? Yes."]),
        ("Is it paid?", "Of course it is.", ["Of course it is."]),
        ("Is it paid?", "Sure, it is. It has shipped.", ["Is it paid? Yes.", "It has shipped."]),
        ("Can I see it?", "Sure! It has shipped.", ["It has shipped."]),
        ("Is it paid?", "Certainly, let me check.", []),
        ("Is it paid?", "Of course! Let me know if you need more.", ["Is it paid? Yes."]),
        ("Is it paid?", "Certainly. I'll be happy to help.", ["Is it paid? Yes."]),
        ("Is it paid?", "That’s right.", ["Is it paid? Yes."]),
        ("Can't it be paid?", "Of course not.", ["Can't it be paid? No."]),
        ("It is paid, right?", "That's right, it has shipped.", ["It is paid.", "it has shipped."]),
        ("It is paid, isn't it?", "Nope.", ["It is false that It is paid."]),
        ("It isn't paid, right?", "No, it has shipped.", ["No, it has shipped."]),
        ("Can you look?", "Yes, it has shipped.", ["Yes, it has shipped."]),
    ],
)
def test_yes_no_answer_is_combined_with_question(model, question, reply, claims):
    turn = Turn(input=question, response=reply, tool_calls=[ToolCall(name="t", result="It has shipped.")])
    evaluate(Session(turns=[turn]), "Local.Faithfulness")
    assert list(dict.fromkeys(claim for _, claim in model.pairs)) == claims


@pytest.mark.parametrize(
    ("result", "expected_price"),
    [("It is 1200.5.", "1,200.50"), ("It is 1200.5 USD.", "1,200.50 euros"), ("It is €1200.5.", "€1,200.50")],
)
def test_currency_is_checked_only_if_evidence_has_one(model, result, expected_price):
    turn = Turn(response="It is €1,200.50.", tool_calls=[ToolCall(name="price", result=result)])
    evaluate(Session(turns=[turn]), "Local.Faithfulness")
    assert model.pairs[0][1] == f"It is {expected_price}."


@pytest.mark.parametrize(
    ("reply", "correctness", "faithfulness"),
    [
        ("It shipped today.", "passed", "passed"),
        ("It left us.", "passed", "failed"),
        ("It left us. " * 40, "failed", "failed"),
        ("You're welcome!", "failed", "not_applicable"),
    ],
)
def test_uncertain_prediction_requires_word_overlap(model, reply, correctness, faithfulness):
    model.predict = lambda pairs: [Prediction(0.8, 0) for _ in pairs]
    call = ToolCall(name="t", result="The parcel shipped today.")
    session = Session(turns=[Turn(input="So?", response=reply, tool_calls=[call])])
    results = evaluate(session, ["Local.Correctness", "Local.Faithfulness"], expected_response=call.result)
    assert [result.outcome for result in results] == [correctness, faithfulness]


def test_missing_extra_error_includes_install_command(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(models, "load_model", load_model.__wrapped__)
    with pytest.raises(InputError, match=r"Local.Correctness: .* pip install 'pytest-agenteval\[local\]'"):
        evaluate(build_messages("Hi", "Hello"), "Local.Correctness", expected_response="Hello")


@pytest.mark.parametrize(
    "courtesy",
    [
        "Hello! Thank you for waiting, Kim. Is there anything else I can help with?",
        "I'm sorry to hear that. Could you give me your order id?",
        "If you have more questions, please let me know, and I'll be happy to help.",
        "Here are the details:\n\n### Option 1\n---",
        "To change the booking, I'll need your name and the booking code.",
        "If so, please share the code, and I'll be able to assist you. Also, would you like a window seat?",
        "Payment method: Please confirm which card to use.\nTrip type: Is it one way?",
        "No problem! That's a great question. Please hold on for a moment.",
        "Perfect! I understand how annoying this is. Safe travels, and take care!",
    ],
)
def test_courtesy_phrase_is_not_a_claim(courtesy):
    assert extract_claims(courtesy) == []


@pytest.mark.parametrize(
    "claim",
    [
        "Thanks for waiting, your order was cancelled.",
        "Thanks for waiting and your order has been cancelled.",
        "I'm happy to say that it was cancelled.",
        "I'm sorry to hear that it was lost.",
        "If you cancel, you get a full refund.",
        "If you cancel you get a full refund.",
        "I can help with that: it was refunded.",
        "Let me know when the $40 arrives.",
        "Did you know that returns are free?",
        "Here is why your order was cancelled by the seller and refunded:",
        "Your refund was approved:",
        "Yes.",
        "Excellent.",
        "To get a refund, return it unopened.",
        "To cancel you pay $40, so please confirm.",
        "Refund approved: please confirm your address.",
        "I need your name and your order is cancelled.",
        "I need your name and your parcel went back.",
        "I need your name and the address changed.",
        "Please note that returns are free.",
        "If so, it is free.",
        "Returns are free: would you like a label?",
        "Refund sent: is that OK?",
        "Shipping is free: please confirm.",
        "If you cancel the fee is waived, so please confirm.",
        "To my knowledge returns are free, and I can help you.",
        "That is a good deal.",
        "I understand how it was lost.",
    ],
)
def test_claim_with_courtesy_wording_is_extracted(claim):
    assert extract_claims(claim) == [claim]


def test_split_sentences_parses_markdown():
    text = "## Flights\n1. Dr. J. Kim paid **$1.50**. Done!\n\n| Id | Price |\n|---|--:|\n| A | 5 |\n\nA | B"
    assert split_sentences(text) == [
        "Flights:",
        "Dr. J. Kim paid $1.50.",
        "Done!",
        "Id: A, Price: 5",
        "A | B",
    ]


@pytest.mark.parametrize(
    ("reply_text", "source"),
    [
        ("$1,200.50", "1200.5"),
        ("May 3, 2024", "2024-05-03"),
        ("3:00 PM", "15:00:00"),
        ("15:30", "3:30 pm"),
        ("42", "forty-two"),
        ("2 million", "2000000"),
        ("2,500,000", "2.5 million"),
        ("the 4th", "the fourth"),
    ],
)
def test_figure_variants_include_equivalent_notations(reply_text, source):
    assert extract_figures(reply_text)
    assert extract_figures(reply_text) <= extract_figure_variants(source)


def find_premises(claim, **call):
    evidence = Evidence()
    evidence.add_calls([ToolCall(**{"name": "search", **call})])
    return evidence.find_premises(claim)


def test_find_premises_retrieves_record_without_its_siblings():
    result = json.dumps(
        {"flights": [{"id": f"QX{index:04}", "price": index + 10_000} for index in range(2000)]}
    )
    assert find_premises("QX1999 costs 11999.", result=result) == [
        "The flights id is QX1999. The flights price is 11999."
    ]
    assert find_premises("QX1999 costs 10005.", result=result) == []


@pytest.mark.parametrize(
    "outcome", [{"error": "down"}, {"result": "Error: too old"}, {"result": {"id": 1, "success": False}}]
)
def test_failed_call_arguments_are_not_evidence(outcome):
    (premise,) = find_premises("I refunded 40.", name="refund", arguments={"amount": 40}, **outcome)
    assert premise.startswith("I tried to refund, and it failed.")
    assert "40" not in premise


def test_long_text_arguments_are_not_evidence():
    thought = {"thought": "The customer is surely owed a refund, so I will tell them that it is approved."}
    assert "approved" not in str(find_premises("It is approved.", name="think", arguments=thought, result=""))


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.text(max_size=8) | st.just("leaf 12345"),
    lambda children: (
        st.lists(children, max_size=3) | st.dictionaries(st.text("ab_", max_size=3), children, max_size=3)
    ),
)


@given(JSON_VALUES, st.text())
def test_evidence_indexes_every_value_of_any_result(result, text):
    evidence = Evidence()
    evidence.add_calls([ToolCall(name="t", arguments=text, result=result)])
    assert "12345" in evidence.figures or "leaf 12345" not in json.dumps(result)
    assert all(claim in " ".join(split_sentences(text)) or "," in claim for claim in extract_claims(text))
