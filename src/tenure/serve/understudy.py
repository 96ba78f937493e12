"""A process that loads a model before the server does, and so leaves its plan in the cache.

Parsing and planning hold the GIL for long stretches, which requests would have to wait out.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

from tenure.serve.loading import Order, load
from tenure.serve.refusals import Refusal, explain

_NICENESS = 2  # with much more, a server that is flat out would starve it
_KEPT_S = 30.0  # after a load, since imports are half the cost of the next


class Understudy:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None
        self._last_used = 0.0

    def rehearse(self, order: Order) -> None:
        """Raises a `Refusal` that says why the model does not load."""
        if self._process is None or self._process.poll() is not None:
            self.dismiss()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                process_group=0,  # Ctrl-C is the server's to act on
            )
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        print(json.dumps(order), file=process.stdin, flush=True)
        reply = process.stdout.readline()
        self._last_used = time.monotonic()
        if not reply:
            raise Refusal(f"the process that was loading it ended with status {process.wait()}")
        if problem := json.loads(reply):
            raise Refusal(problem)

    def dismiss_if_idle(self) -> None:
        if time.monotonic() - self._last_used > _KEPT_S:
            self.dismiss()

    def interrupt(self) -> None:
        """End a `rehearse` that another thread is in."""
        if process := self._process:
            process.kill()

    def dismiss(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def _main() -> None:
    os.nice(_NICENESS)
    for line in sys.stdin:
        problem = ""
        try:
            session, _ = load(Order(*json.loads(line)))
            session.close()  # which waits until the cache is written
        except Exception as error:
            problem = explain(error)
        print(json.dumps(problem), flush=True)


if __name__ == "__main__":
    _main()
