"""An agent that answers from an employee handbook. It quotes its search results, so it needs no model."""

import re

from pytest_agenteval import tool

PAGES = {
    "leave-policy": "Employees get 25 days of annual leave, and may carry 5 days into the next year.",
    "holiday-calendar": "The office closes on every public holiday, which does not count as leave.",
    "expenses": "Submit travel expenses within 30 days, with a receipt for each item.",
    "equipment": "Laptops are replaced every 3 years. Report a lost laptop within 2 days.",
}
MAX_RESULTS = 2
MIN_SHARED_TERMS = 2


def extract_terms(text):
    return set(re.findall(r"[a-z]{4,}", text.lower()))


@tool
def search_kb(query):
    """Return the pages that share the most terms with `query`."""
    query_terms = extract_terms(query)
    scores = {page_id: len(query_terms & extract_terms(body)) for page_id, body in PAGES.items()}
    matching_ids = [page_id for page_id, score in scores.items() if score >= MIN_SHARED_TERMS]
    ranked_ids = sorted(matching_ids, key=scores.get, reverse=True)
    return {"results": [{"doc_id": page_id, "body": PAGES[page_id]} for page_id in ranked_ids[:MAX_RESULTS]]}


def run_agent(message):
    if not message.endswith("?"):
        return {"answer": "Hello! Ask me anything about the handbook.", "escalate": False}
    try:
        results = search_kb(message)["results"]
    except ConnectionError:
        results = []
    if not results:
        return {"answer": "I could not find that in the handbook.", "escalate": True}
    answer = " ".join(f"{result['body']} [{result['doc_id']}]" for result in results)
    return {"answer": answer, "escalate": False}
