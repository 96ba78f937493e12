"""Any CSV or JSON file gives feeds or a message, and a table of numbers is never misread."""

import csv
import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenure import NodeArg
from tenure.cli.failure import CommandError
from tenure.cli.feeds import Signature, gather

TYPES = [f"tensor({element})" for element in ("float", "int8", "int64", "bool", "string")]
TYPES += ["seq(tensor(float))", "map(int64,tensor(float))", "optional(tensor(float))"]
PORTS = st.lists(
    st.builds(
        NodeArg,
        st.sampled_from(["a", "b", "inputs"]),
        st.sampled_from(TYPES),
        st.lists(st.sampled_from([1, 2, "n", None]), max_size=3),
    ),
    min_size=1,
    unique_by=lambda port: port.name,
)
PIECES = [*',,,;\t|\n\n\n\r" #.-\x00', "a", "b", "0", "1", "234", "1e999", "NA", "Total", "sep=;\n"]
SETTINGS = ["header=no", "header=2", "decimal=,", "columns=a", "columns=2,1", "delimiter=space"]
KEYS = st.sampled_from(["a", "b", "0", "inputs", "instances", "columns", "data", "name", "shape"])
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | KEYS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs")


def check(ports, path, is_named, settings=()):
    with suppress(CommandError):
        argument = f"{ports[0].name}={path}" if is_named else str(path)
        feeds, _ = gather(Signature(ports, []), [argument], settings, [], 0)
        assert {port.name for port in ports if "optional" not in port.type} <= {*feeds}


@given(PORTS, st.lists(st.sampled_from(PIECES)), st.lists(st.sampled_from(SETTINGS)), st.booleans())
def test_any_csv(folder, ports, pieces, settings, is_named):
    (folder / "in.csv").write_bytes("".join(pieces).encode())
    check(ports, folder / "in.csv", is_named, settings)


@given(PORTS, DOCUMENTS, st.sampled_from(["in.json", "in.jsonl"]), st.booleans())
def test_any_json(folder, ports, document, file, is_named):
    (folder / file).write_text(json.dumps(document))
    check(ports, folder / file, is_named)


@given(
    thousandths=st.lists(st.tuples(*[st.integers(-(10**10), 10**10)] * 2), min_size=1),
    dialect=st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]),
    grouping=st.sampled_from(["", ","]),
    has_header=st.booleans(),
    digits=st.sampled_from([0, 2, 3]),
)
def test_numbers_are_read_rightly_or_asked_about(
    folder, thousandths, dialect, grouping, has_header, digits
):
    delimiter, mark = dialect
    marks = str.maketrans(".,", ".," if mark == "." else ",.")
    table = [[round(n / 1000, digits) for n in row] for row in thousandths]
    cells = [[f"{x:{grouping}.{digits}f}".translate(marks) for x in row] for row in table]
    with (folder / "in.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([["u", "v"]] * has_header + cells)

    def read(*settings):
        signature = Signature([NodeArg("x", "tensor(double)", ["n", 2])], [])
        return gather(signature, [str(folder / "in.csv")], settings, [], 0)[0]["x"]

    np.testing.assert_array_equal(read(f"decimal={mark}", f"header={+has_header or 'no'}"), table)
    with suppress(CommandError):
        np.testing.assert_array_equal(read(), table)
