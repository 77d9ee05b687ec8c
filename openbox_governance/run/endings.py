"""From the error that ends a run or an activity to what the record says of it."""

import asyncio

from ..errors import Halted, Refusal
from ..protocol.events import Ending


class Abandoned(asyncio.CancelledError):
    """Why a row was closed for its owner. It is recorded, never raised."""


class Superseded(Abandoned):
    """The row of a request was closed because its call goes on under a new id."""


def ending_for(error: BaseException | None) -> Ending:
    if error is None:
        return Ending("completed")
    name = type(error).__name__
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt | GeneratorExit):
        return Ending("cancelled", name, str(error) or "cancelled")
    try:
        message = str(error)
    except Exception:  # a broken __str__ must not leave the row open
        message = ""
    stopped = isinstance(error, Halted) or not isinstance(error, Exception)
    return Ending("terminated" if stopped else "failed", name, message)


def overrides(refusal: Refusal | None, error: BaseException | None) -> bool:
    """Whether a refusal that was caught, or wrapped in another error, must be raised in the outcome's place."""
    return refusal is not None and refusal is not error and (error is None or isinstance(error, Exception))
