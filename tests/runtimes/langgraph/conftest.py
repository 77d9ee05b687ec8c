import asyncio

import pytest

from tests.runtimes.shop import Shop


@pytest.fixture
def shop(tmp_path):
    with Shop.in_folder(tmp_path) as shop:
        yield shop


@pytest.fixture(params=["blocking", "async"])
def invoke(request):
    """Runs a graph, or any other runnable, in each of the two ways."""
    if request.param == "blocking":
        return lambda runnable, *args, **kwargs: runnable.invoke(*args, **kwargs)
    return lambda runnable, *args, **kwargs: asyncio.run(runnable.ainvoke(*args, **kwargs))
