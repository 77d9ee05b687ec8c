"""The `Retry-After` header of a policy server or a webhook's receiver."""

import time
from datetime import UTC
from email.utils import parsedate_to_datetime


def read_retry_after(header: str) -> float:
    """The seconds that it asks for, as a number or as an HTTP date. 0 if it is neither. The caller sets a ceiling."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            moment = parsedate_to_datetime(header.strip())
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
        except (OverflowError, ValueError):
            return 0.0
    return seconds if seconds > 0 else 0.0
