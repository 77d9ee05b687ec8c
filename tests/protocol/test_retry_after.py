import math
from types import SimpleNamespace

import pytest

from openbox_governance.protocol import retry_after


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        (" 120 ", 120),
        ("0.3", 0.3),
        ("9" * 5000, math.inf),
        ("Sun, 06 Nov 1994 08:49:37 GMT", 60),
        ("Sunday, 06-Nov-94 08:49:37 GMT", 60),
        ("Sun Nov  6 08:49:37 1994", 60),
        ("Sat, 05 Nov 1994 08:49:37 GMT", 0),
        *((each, 0) for each in ("", "-1", "nan", "soon", "\u00b2", "Sun, 99 Nov 99999999999999999999 08:49:37 GMT")),
    ],
    ids=lambda each: ascii(each)[:32],
)
def test_retry_after_is_read_in_each_form_that_http_has(monkeypatch, header, seconds):
    monkeypatch.setattr(retry_after, "time", SimpleNamespace(time=lambda: 784111777 - 60))
    assert retry_after.read_retry_after(header) == seconds
