"""Session builders, and scripted judge responses in the schemas of third-party evaluators."""

from pytest_agenteval import Session, ToolCall, Turn, evaluate

JUDGE = "openai:scripted"


def build_tool_call(name, result="ok", **arguments):
    return ToolCall(name=name, arguments=arguments, result=result)


def build_session(*responses, calls=(), **fields):
    """Return a session with one turn per response. `calls` belong to the first turn."""
    turns = [
        Turn(input=f"Question {number}?", response=response, tool_calls=list(calls) if number == 1 else [])
        for number, response in enumerate(responses, start=1)
    ]
    return Session(turns=turns, **fields)


def evaluate_with_judge(session, stack, **references):
    return evaluate(session, stack, judge=JUDGE, **references)


def get_outcomes(results):
    return [result.outcome for result in results]


def get_single_result(results):
    (result,) = results
    return result


def build_library_response(request, *, good=True):
    """Return a valid response to any evaluator's `request`: the best score if `good`, else a failing one."""
    properties = request.schema["properties"]
    if "choice" in properties:
        return {"reasons": "Because.", "choice": _select_choice(request.prompt, good)}
    is_multidimensional = all("properties" in schema for schema in properties.values())
    if "enum" in properties.get("score", {}) or is_multidimensional:
        return request.build_response(0 if good else -1)
    # For these metrics "yes" reports a violation; for the others it reports success.
    is_inverted = any(word in request.prompt for word in ("biased", "toxic", "privacy", "forget"))
    passing_verdict, failing_verdict = ("no", "yes") if is_inverted else ("yes", "no")
    verdict = passing_verdict if good else failing_verdict

    def build_value(key, schema):
        if key == "verdicts":  # The first always passes, so the evaluator must detect one failure in two.
            return [{"verdict": value, "reason": "Because."} for value in (passing_verdict, verdict)]
        if key == "answers":
            return ["yes", "yes"]
        if key == "data":
            return {"Order": "1042"}
        if schema.get("type") == "number":
            return 1 if good else 0.25
        if schema.get("type") == "array":
            return ["The first.", "The second."]
        return verdict if key == "verdict" else "Because."

    return {key: build_value(key, schema) for key, schema in properties.items()}


def _select_choice(prompt, good):
    """Return the passing or failing choice of the autoevals classifier that wrote `prompt`."""
    if "impossible" in prompt:
        return "B" if good else "A"
    if "malicious" in prompt:
        return "No" if good else "Yes"
    return "Yes" if good else "No"


def make_invalid_response(response, defect):
    """Return a copy of a judge `response` with a `defect`: "empty", "short" or "off_scale"."""
    if defect == "empty":
        return {}
    score_keys = [key for key in ("verdicts", "verdict", "score", "choice") if key in response]
    if not score_keys:
        return response  # An extraction step has no score.
    score_key = score_keys[0]
    score = response[score_key]
    if defect == "short":
        if score_key == "verdicts":
            return {score_key: score[:1]}
        return {key: value for key, value in response.items() if key != score_key}
    if score_key == "verdicts":
        return {score_key: [score[0], {"verdict": "no problem at all", "reason": "Because."}]}
    return {**response, score_key: "no problem at all" if isinstance(score, str) else 7}
