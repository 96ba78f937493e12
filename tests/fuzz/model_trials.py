"""Loads and runs one model in a process that may crash, and says what was at fault."""

import dis
import faulthandler
import re
import resource
import signal
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import tenure
from tenure.errors import Error, Internal

ADDRESS_SPACE, MEMORY_LIMIT = 4 << 30, 64 << 20
CPU_SECONDS, RUN_SECONDS = 20, 0.5

# Of Python or NumPy, about our variables. Others, such as "cannot be broadcast", do name a cause.
_JARGON = re.compile(
    r"to unpack|zip\(\)|empty sequence|is empty|not in (list|tuple)|invalid literal"
)


class Trial(NamedTuple):
    files: dict[str, bytes]  # the model's comes first
    runs: list[dict]
    provider: str = "CPUExecutionProvider"
    checked: bool = True
    devices: int = 1


def child_process():
    return ProcessPoolExecutor(1, get_context("spawn"), confine)


def confine():
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)  # which shows where, and ends the process


def faults_of(trial):
    """Their tracebacks."""
    return ["".join(traceback.format_exception(e)) for e in errors_of(trial) if is_fault(e)]


def errors_of(trial):
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    errors, options = [], tenure.SessionOptions()
    options.add_session_config_entry("tenure.checked", str(int(trial.checked)))
    with tempfile.TemporaryDirectory() as folder, tenure.Context(trial.devices) as context:
        for name, content in trial.files.items():
            Path(folder, name).write_bytes(content)
        path, limits = Path(folder, next(iter(trial.files))), {"memory_limit": MEMORY_LIMIT}
        try:
            session = tenure.InferenceSession(
                path, options, [trial.provider], context=context, **limits
            )
            names = {port.name for port in session.get_inputs()}
            str(session.plan)
        except Exception as error:
            return [error]
        for feeds in trial.runs:
            try:
                session.run(None, {n: feeds[n] for n in names & feeds.keys()}, timeout=RUN_SECONDS)
            except Exception as error:
                errors.append(error)
    return errors


def is_fault(error):
    """Whether it is not one of ours, or only passes on an exception that nobody foresaw."""
    if not isinstance(error, Error) or isinstance(error, Internal):
        return True
    cause = root_cause(error)
    if isinstance(cause, Error | MemoryError) or is_deliberate(cause):
        return False
    return not isinstance(cause, ValueError) or _JARGON.search(str(cause)) is not None


def root_cause(error):
    return error if error.__cause__ is None else root_cause(error.__cause__)


def is_deliberate(error):
    """Whether a `raise` statement gave it, and that was no failed assertion."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    instruction = dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]]
    ours = last.tb_frame.f_globals["__name__"].startswith("tenure")
    return ours and instruction == "RAISE_VARARGS" and not isinstance(error, AssertionError)
