"""What reversible masks ask of a tool call, beyond applying its verdicts."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

from ..errors import Blocked, Refusal
from ..protocol.values import Unjudgeable, to_json
from .activity import Activity
from .endings import ending_for
from .masked_errors import with_message
from .placeholders import placeholder_in


class ReversibleCall(Activity):
    """The part of a tool call that lets a value reach the tool only through `restore`, and never the model."""

    args: Mapping[str, Any]
    result: Any

    def _take_back_restored(self) -> None:
        """Give the arguments a placeholder for each value restored on its way here, so that `restore` decides.

        A runtime may read a call out of a restored reply, as with a code cell, or gate one call a second time.
        """
        placeholders = self.run.placeholders
        if not (self.gated and placeholders):
            return
        names: Collection[str] = ()
        if (outer := self.enclosing_tool) is None:
            names = placeholders.in_replies
        elif outer.name == self.name and outer.run is self.run and outer.verdict is not None:
            names = outer.verdict.additions.issued or ()
        with contextlib.suppress(Unjudgeable):  # the gate refuses them, and says why
            self.args = placeholders.put_back(self.args, names)

    def _needs_verdict(self) -> str | None:
        found = placeholder_in(self.args)
        return f"its arguments hold {found}, which only a verdict can restore" if found else None

    def _result_to_judge(self) -> Any:
        """The result with values in the place of the placeholders that the tool was handed.

        The engine takes a placeholder in a result for a forgery, and gives each value its own placeholder again.
        """
        if self.handed and self.verdict is not None and self.verdict.additions.await_completion:
            return self.run.placeholders.filled(to_json(self.result), self.handed)
        return self.result

    async def _finish(self, error: BaseException | None) -> None:
        if not (self.run.placeholders or self.run.restores):
            await super()._finish(error)
            return
        was_running = self.started and not self.closed
        try:
            masked = await self._finish_with(error)
        except Refusal as refusal:
            self.run.placeholders.masked_error(refusal)
            raise
        if self.failure is not None and self.failure is not error:  # an adapter may raise it, or make it a cause
            self.run.placeholders.masked_error(self.failure)
        if was_running and not self.is_output_judged:
            self._mask_unjudged()
        if masked is not None and masked is not error:
            # Not `from None`, which would drop its causes. Either way a traceback leaves out the original.
            raise masked from masked.__cause__

    async def _finish_with(self, error: BaseException | None) -> BaseException | None:
        """Close the row, and return the error as the caller may have it. Any runtime may tell its text to the model."""
        placeholders, text = self.run.placeholders, ending_for(error).message
        given = (self.verdict and self.verdict.additions.issued) or ()
        is_from_the_tool = isinstance(error, Exception) and not isinstance(error, Refusal)
        if error is not None and is_from_the_tool and text and self.screened and self.started and not self.closed:
            self.failure, self.result = error, placeholders.without_pieces(text, given)
            try:
                await super()._finish(None)
            except Refusal as refusal:
                raise refusal from None  # a traceback would show the error that was withheld
            screened, self.result = str(self.result), None
            masked = placeholders.masked_error(error, given)
            return masked if ending_for(masked).message == screened else with_message(error, screened)
        if error is not None:
            error = placeholders.masked_error(error, given)
        elif self.failure is not None:
            with contextlib.suppress(Unjudgeable):  # the output's gate refuses it, and says why
                self.result = placeholders.without_pieces(self.result, given)
        await super()._finish(error)
        return error

    def _mask_unjudged(self) -> None:
        """For a result in an outage. The engine knows more values, so the next model call sends it the results too."""
        self.run.chat.has_unscreened_result = True
        try:
            if self.gated:
                self.result = self.run.placeholders.masked(self.result)
        except Unjudgeable as fault:
            refusal = Blocked(f"The output of {self.name}", f"it has no verdict, and cannot be masked: {fault}")
            self._uphold(refusal, from_inside=False)
            raise refusal from None
