"""The guide's table of runtime against promise. `python -m tests.runtimes.table` writes it into the page.

A cell comes from the harness's `cannot`, which test_conformance.py holds to the suite's results both ways.
"""

from pathlib import Path

from openbox_governance.testing.conformance import CHAT_CHECKS, CHECKS
from tests.runtimes.test_conformance import RUNTIMES, harness_of

PAGE = Path(__file__).parents[2] / "docs" / "guide" / "runtimes.md"
HEADING = "## What holds where\n"
TITLES = {
    "agent_rt": "Agent-RT",
    "google_adk": "Google ADK",
    "anthropic": "Messages",
    "langchain": "LangChain",
    "langgraph": "LangGraph",
    "mcp": "MCP",
    "openai4s": "OpenAI4S",
    "openai_agents": "OpenAI Agents",
    "openai_chat": "Chat Completions",
    "openai_responses": "Responses",
    "openprogram": "OpenProgram",
    "pydantic_ai": "Pydantic AI",
}


def table():
    cannot = [harness_of(runtime).cannot for runtime in RUNTIMES]
    reasons = list(dict.fromkeys(each[name] for each in cannot for name in CHECKS | CHAT_CHECKS if name in each))
    rows = [["Promise", *(TITLES[runtime] for runtime in RUNTIMES)], ["---"] * (len(RUNTIMES) + 1)]
    for name, promise in (CHECKS | CHAT_CHECKS).items():
        rows.append([promise, *(f"No ({reasons.index(each[name]) + 1})" if name in each else "Yes" for each in cannot)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    notes = [f"{number}. {reason}" for number, reason in enumerate(reasons, 1)]
    return "\n".join(
        ["", "Each row is one check of the conformance suite, on the real runtime.", "", *lines, "", *notes, ""]
    )


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADING)[0] + HEADING + table())
