"""The filters in a page's address. The list finds runs with them, and a run's page finds the same calls."""

from starlette.datastructures import QueryParams

from ..models import RunsQuery
from ..routing import read_query
from ..service import Refused
from .visits import Visit

_OF_CALLS = ("tool", "verdict", "rule", "shadow", "context")
_MOST_VALUES = 20


def typed(visit: Visit) -> dict[str, list[str]]:
    """Each filter's values, less the spaces, tabs and line breaks that come with text copied from a table."""
    given = visit.request.query_params
    return {name: list(filter(None, map(str.strip, given.getlist(name)))) for name in RunsQuery.model_fields}


def query_of(visit: Visit) -> RunsQuery:
    given = typed(visit)
    if given["context"] and not visit.sees_content:
        raise Refused(403, "forbidden", "A viewer cannot filter by context, since a context is content.")
    if any(len(values) > _MOST_VALUES for values in given.values()):
        raise Refused(400, "bad_request", f"A filter takes at most {_MOST_VALUES} values.")
    given["after"] = visit.request.query_params.getlist("after")  # a run's id may end with a space
    return read_query(RunsQuery, QueryParams([(name, value) for name in given for value in given[name]]))


def of_calls(visit: Visit) -> list[tuple[str, str]]:
    """The filters that pick out some of a run's calls. The period does so only for a rule or a shadow verdict."""
    given = typed(visit)
    names = (*_OF_CALLS, *(("since", "until") if given["rule"] or given["shadow"] else ()))
    return [(name, value) for name in names for value in given[name]]
