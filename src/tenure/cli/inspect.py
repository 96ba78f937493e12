"""`tenure inspect`: what a model takes and gives, and how it will run."""

from collections import Counter
from collections.abc import Sequence

from tenure import InferenceSession, NodeArg
from tenure.cli import options, terminal
from tenure.cli.feeds import axes
from tenure.cli.models import locate, open_session


def inspect(model: options.Model) -> None:
    """Show a model's inputs, outputs, plan and fallbacks."""
    path = locate(model)
    with terminal.progress("loading"), open_session(path) as session:
        sections: dict[str, list[Sequence[str]]] = {
            "Inputs": [_port(port, axes(port)) for port in session.get_inputs()],
            "Outputs": [_port(port, port.shape) for port in session.get_outputs()],
            "Plan": _steps(session),
            "Falls back to NumPy": _fallbacks(session),
            "Rewrites that declined": [(note,) for note in session.plan.notes],
        }
    for title, rows in sections.items():
        terminal.say(title, *(f"  {line}" for line in terminal.columns(rows) or ["none"]))


def _port(port: NodeArg, shape: Sequence[int | str | None]) -> Sequence[str]:
    lengths = ("?" if axis is None else str(axis) for axis in shape)
    return port.name, port.type, f"[{', '.join(lengths)}]"


def _steps(session: InferenceSession) -> list[Sequence[str]]:
    return [
        (str(number), step.provider, step.action, ", ".join(step.nodes))
        for number, step in enumerate(session.plan)
    ]


def _fallbacks(session: InferenceSession) -> list[Sequence[str]]:
    causes = Counter((step.action, step.reason) for step in session.plan if step.kind == "host")
    return [(f"{count} x {action}", reason) for (action, reason), count in causes.most_common()]
