"""pydantic-evals in its fastest configuration: `StructuredJudge` scores all three criteria in one request."""

from pydantic_ai.models.concurrency import ConcurrencyLimitedModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import StructuredJudge
from work import CRITERIA, LIMIT, MESSAGES, agent

judge = StructuredJudge(
    CRITERIA, model=ConcurrencyLimitedModel(OpenAIChatModel("gpt-4.1"), limiter=LIMIT), include_input=True
)
cases = [Case(name=f"case_{n}", inputs=message) for n, message in enumerate(MESSAGES)]
report = Dataset(name="lamps", cases=cases, evaluators=[judge]).evaluate_sync(agent)
report.print()
print("verdicts", sum(len(case.assertions) for case in report.cases))
