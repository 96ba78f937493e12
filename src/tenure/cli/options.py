"""The arguments that several commands share."""

from enum import StrEnum
from typing import Annotated

import typer

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX file, or hf://OWNER/REPO/FILE.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="[NAME=]FILE",
        help="A NumPy, JSON or CSV file with one input, or several by name. Repeatable. "
        "Inputs that no file gives are generated.",
    ),
]
Csv = Annotated[
    list[str] | None,
    typer.Option(
        "--csv",
        metavar="KEY=VALUE",
        help="How to read a table, where that is in doubt: header=LINE, header=no, "
        "columns=NAME,NAME, delimiter=CHARACTER, decimal=MARK or encoding=NAME. Repeatable.",
    ),
]
Dims = Annotated[
    list[str] | None,
    typer.Option(
        "--dim",
        metavar="AXIS=N",
        help="The length of an open axis of generated inputs. Repeatable. "
        "By default it is the length in the given inputs, or else 1.",
    ),
]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed of generated inputs.")]
Providers = Annotated[
    list[str] | None,
    typer.Option(
        "--provider",
        metavar="NAME[,KEY=VALUE]",
        help="A provider, such as cuda or reference, and its options. Repeatable, in order of "
        "priority. By default, cpu.",
    ),
]
Threads = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="How many threads. By default, one a core.")
]


class Way(StrEnum):
    AUTO = "auto"
    DATA = "data"
    PIPELINE = "pipeline"
    TENSOR = "tensor"


Workers = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="Run on this many worker processes, which share the cores or have --threads each.",
    ),
]
Split = Annotated[
    Way | None, typer.Option(help="How to split the model over --workers. By default, auto.")
]
