"""CSV and JSON as people save them: each gives the right values, or says what to do."""

import gzip
import json
import math
from pathlib import Path

import numpy as np
import pytest

from tenure import NodeArg
from tenure.cli.failure import CommandError
from tenure.cli.feeds import Signature, gather
from tenure.cli.inputs import files

MATRIX = [NodeArg("x", "tensor(double)", ["n", 2])]
COLUMN = [NodeArg("x", "tensor(double)", ["n"])]
TEXT = [NodeArg("text", "tensor(string)", ["n"])]
PEOPLE = [
    NodeArg("name", "tensor(string)", [None, 1]),
    NodeArg("weight__kg_", "tensor(float)", [None, 1]),
    NodeArg("visits", "tensor(int64)", [None, 1]),
]
TOKENS = [NodeArg(name, "tensor(int64)", ["batch", "length"]) for name in ("ids", "mask")]


@pytest.fixture
def read(monkeypatch, tmp_path):
    """The feeds as lists, and the remarks, for a file with this content."""
    monkeypatch.chdir(tmp_path)

    def read(ports, content, *csv, file="in.csv", name=None):
        Path(file).write_bytes(content if isinstance(content, bytes) else content.encode())
        argument = f"{name}={file}" if name else file
        feeds, remarks = gather(Signature(ports, []), [argument], csv, [], 0, mix=False)
        return {name: feed.tolist() for name, feed in feeds.items()}, remarks

    return read


@pytest.mark.parametrize(
    "content",
    [
        "1.5,-2\n1234.25,4\n",
        "\ufeffa,b\r\n1.5,-2\r\n\r\n1234.25,4",
        "a,b\r1.5,-2\r1234.25,4\r",
        'a, b,\n"1.5", \N{MINUS SIGN}2,\n \n"1,234.25", 4.0,\n,,\n',
        "a;b\n1,5;-2\n1.234,25;4\n",
        "1,5;-2\n1\N{NO-BREAK SPACE}234,25;4\n",
        "a\tb\n1.5\t-2\n1.23425E+03\t4\n",
        "sep=|\na|b\n1.5|-2\n1'234.25|4\n",
        "Readings, June\n\na;b\n1.5;-2\n1234.25;4\n",
        ",a,b\n0,1.5,-2\n1,1234.25,4\n",  # pandas
        ",0,1\n0,1.5,-2\n1,1234.25,4\n",
        "Unnamed: 0,a,b\n7,1.5,-2\n9,1234.25,4\n",
        '"","a","b"\n"1",1.5,-2\n"2",1234.25,4\n',  # R
        "# a b\n1.500000e+00  -2.000000e+00\n1.234250e+03 4.000000e+00\n",  # np.savetxt
        "# Run 7, June\n# a b\n1.5 -2\n# again\n1234.25 4\n# end; all well\n",
        "# Run 7, June\n#\n# a,b\n1.5,-2\n1234.25,4\n# end\n",
        '"a" "b"\n"1" 1.5 -2\n"2" 1234.25 4\n',  # R's write.table
        '"a" "b"\n"Ng, Zoë" 1.5 -2\n"Lee, Ann" 1234.25 4\n',
        '"a","b"\n"p",1.5,-2\n"q",1234.25,4\n',
        "a\tb\n1\t1.5\t-2\n2\t1234.25\t4\n",
        '"a" "b"\n1.5 -2\n1234.25 4\n',
        "a\tb\r\n1.5\t-2\r\n1234.25\t4\r\n".encode("utf-16"),
        "\ufeff1.5,-2\n1234.25,4\n".encode("utf-16-be"),
        "x,y\n1.5,-2\n1234.25,4\n",  # one column has the input's name, but is not all of it
    ],
)
def test_a_table_is_one_input(read, content):
    assert read(MATRIX, content)[0] == {"x": [[1.5, -2], [1234.25, 4]]}


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("in.csv", 'Visits,label,Weight (kg),Name\n3,a,1.5,"Ng, Zoë"\n4,b,2,NA\n'),
        ("in.tsv", "name\tweight_kg\tvisits\nNg, Zoë\t1,5\t3\nNA\t2\t4\n"),
        ("in.json", '{"name": ["Ng, Zoë", "NA"], "weight (kg)": [1.5, 2], "visits": [3, 4]}'),
        (
            "in.json",
            '{"name": {"0": "Ng, Zoë", "1": "NA"}, "weight_kg": {"1": 2, "0": 1.5},'
            ' "visits": {"0": 3, "1": 4}}',
        ),
        (
            "in.json",
            '{"0": {"name": "Ng, Zoë", "weight_kg": 1.5, "visits": 3},'
            ' "1": {"name": "NA", "weight_kg": 2, "visits": 4}}',
        ),
        (
            "in.json",
            '{"columns": ["name", "weight_kg", "visits"], "index": [0, 1],'
            ' "data": [["Ng, Zoë", 1.5, 3], ["NA", 2, 4]]}',
        ),
        *(
            (
                file,
                form.format(
                    '{"name": "Ng, Zoë", "weight_kg": 1.5, "visits": 3}',
                    '{"visits": 4, "name": "NA", "weight_kg": 2, "note": null}',
                ),
            )
            for file, form in [
                ("in.json", "[{}, {}]"),
                ("in.jsonl", "[{}, {}]"),
                ("in.json", '{{"instances": [{}, {}]}}'),
                ("in.json", "{}\n{}\n"),
                ("in.jsonl", "{}\r\n\r\n{}"),
            ]
        ),
    ],
)
def test_columns_go_to_the_inputs_that_they_name(read, file, content):
    expected = {"name": [["Ng, Zoë"], ["NA"]], "weight__kg_": [[1.5], [2]], "visits": [[3], [4]]}
    assert read(PEOPLE, content, file=file)[0] == expected


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("in.json", {"ids": [5, 6], "mask": [1, 0], "token_type_ids": [0, 0]}),
        ("in.jsonl", {"ids": [5, 6], "mask": [1, 0]}),
        ("in.json", {"inputs": {"ids": [[5, 6]], "mask": [[1, 0]]}}),
        (
            "in.json",
            {
                "inputs": [
                    {"name": "ids", "datatype": "INT64", "shape": [1, 2], "data": [5, 6]},
                    {"name": "mask", "datatype": "INT64", "shape": [1, 2], "data": [[1, 0]]},
                ]
            },
        ),
    ],
)
def test_what_tokenisers_and_clients_save(read, file, content):
    assert read(TOKENS, json.dumps(content), file=file)[0] == {"ids": [[5, 6]], "mask": [[1, 0]]}


@pytest.mark.parametrize(
    ("declared", "content", "shape"),
    [
        (["n", 1, 2, 2], "5,6,7,8\n" * 3, (3, 1, 2, 2)),
        (["n", 1, 2, 2], "5,6\n7,8\n", (1, 1, 2, 2)),
        (["batch", "time", 2], "5,6\n" * 3, (1, 3, 2)),
        ([1, "samples"], "5\n6\n7\n", (1, 3)),
        (["n", 1], "5\n6\n7\n", (3, 1)),
        (["n"], "5,6,7\n", (3,)),
        ([], "5\n", ()),
    ],
)
def test_a_table_takes_the_declared_shape(read, declared, content, shape):
    assert np.shape(read([NodeArg("x", "tensor(float)", declared)], content)[0]["x"]) == shape


def test_what_is_assumed_is_said(read):
    feeds, remarks = read(MATRIX, "Title\na,b\n1,\n\nNA,TRUE\n,\n")
    np.testing.assert_array_equal(feeds["x"], [[1, math.nan], [math.nan, 1]])
    assert remarks == [
        "skipped the lines above the header, on line 2",
        "skipped empty rows: 2, the first on line 4",
        "read x: float64[2, 2] from the columns 'a', 'b'",
        "x has missing values, which are fed as NaN: 2",
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2\n,\n3,4\n", [[1, 2], [math.nan] * 2, [3, 4]]),
        ('a;b\n"";""\n3;4\n', [[math.nan] * 2, [3, 4]]),
        ("\t\n3\t4\n", [[math.nan] * 2, [3, 4]]),
    ],
)
def test_a_row_of_missing_values_keeps_its_place(read, content, expected):
    np.testing.assert_array_equal(read(MATRIX, content)[0]["x"], expected)


@pytest.mark.parametrize(
    "content",
    [
        {"a": [1, 3], "b": [2, 4]},
        {"x": [1, 3], "y": [2, 4]},
        {"x": [[1, 2], [3, 4]], "y": [[0, 0], [0, 0]]},
        {"a": {"0": 1, "1": 3}, "b": {"0": 2, "1": 4}},
        {"0": {"a": 1, "b": 2}, "1": {"a": 3, "b": 4}},
        {
            "schema": {
                "fields": [{"name": n} for n in ("index", "a", "b")],
                "primaryKey": ["index"],
            },
            "data": [{"index": 0, "a": 1, "b": 2}, {"index": 1, "a": 3, "b": 4}],
        },
    ],
)
def test_a_table_in_json_is_one_input(read, content):
    assert read(MATRIX, json.dumps(content), file="in.json")[0] == {"x": [[1, 2], [3, 4]]}


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ('{"a": 1, "b": 2}', []),
        ('{"x": 1, "y": 2}', []),
        ('{"id": "p", "b": 2, "a": 1}', ["columns=a,b"]),
        ('{"id": "p", "features": [1, 2]}', ["columns=features"]),
    ],
)
def test_one_record_is_one_row(read, content, settings):
    assert read(MATRIX, content, *settings, file="in.json")[0] == {"x": [[1, 2]]}


@pytest.mark.parametrize(("outer", "inner"), [("01", "01"), ("pq", "ab")])
def test_a_square_table_in_json_needs_its_orientation(read, outer, inner):
    rows = [dict(zip(inner, row, strict=True)) for row in ([1, 2], [3, 4])]
    content = json.dumps(dict(zip(outer, rows, strict=True)))
    with pytest.raises(CommandError, match="--csv orient=index"):
        read(MATRIX, content, file="in.json")
    assert read(MATRIX, content, "orient=index", file="in.json")[0] == {"x": [[1, 2], [3, 4]]}
    assert read(MATRIX, content, "orient=columns", file="in.json")[0] == {"x": [[1, 3], [2, 4]]}


@pytest.mark.parametrize(
    "content",
    [
        {"0": {"0": 1, "1": 2}, "1": {"0": 3, "1": 4}, "2": {"0": 5, "1": 6}},
        {"0": {"0": 1, "1": 3, "2": 5}, "1": {"0": 2, "1": 4, "2": 6}},
    ],
)
def test_the_declared_width_orients_any_other(read, content):
    assert read(MATRIX, json.dumps(content), file="in.json")[0] == {"x": [[1, 2], [3, 4], [5, 6]]}


@pytest.mark.parametrize(("file", "content"), [("a.CSV.GZ", b"5,6"), ("a.json.gz", b"[[5, 6]]")])
def test_text_may_be_gzipped_up_to_a_limit(read, monkeypatch, file, content):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", len(content))
    assert read(MATRIX, gzip.compress(content), file=file)[0] == {"x": [[5, 6]]}
    with pytest.raises(CommandError, match="Unpack it first"):
        read(MATRIX, gzip.compress(content + b" "), file=file)


def test_each_line_of_sentences_is_one_example(read):
    lines = ['"Well, he said', "# 1 fan; or not", 'that is all"', '"Hi," she said.', '"Yes" "no"']
    assert read(TEXT, "\r\n".join(lines), "header=no", file="in.txt")[0] == {"text": lines}
    assert read(TEXT, "\n".join(["text", *lines]), file="in.txt")[0] == {"text": lines}


def test_a_text_file_that_names_its_columns_is_a_table(read):
    assert read(TEXT, 'id,text\n7,"a,\nb"\n', file="in.txt")[0] == {"text": ["a,\nb"]}


@pytest.mark.parametrize("content", ["# Run 7\n# b,a\n6,5\n", "#Run a, b\n#b a\n6 5\n#end, ok\n"])
def test_a_comment_may_name_the_columns(read, content):
    assert read(MATRIX, content, "columns=a,b")[0] == {"x": [[5, 6]]}


def test_a_label_is_no_comment(read):
    feeds, _ = read(MATRIX, "who,a,b\n# 1 fan,1,2\nAnn,3,4\n", "columns=a,b")
    assert feeds == {"x": [[1, 2], [3, 4]]}
    feeds, _ = read(PEOPLE, 'visits,weightkg,name\n1,2,"a\n#b\nc"\n')
    assert feeds["name"] == [["a\n#b\nc"]]


def test_a_lone_column_keeps_its_missing_values(read):
    np.testing.assert_array_equal(read(COLUMN, 'a\n1\n""\n3\n')[0]["x"], [1, math.nan, 3])


def test_integers_keep_every_digit(read):
    ids = [NodeArg("x", "tensor(int64)", ["n"])]
    assert read(ids, "9007199254740993\n")[0] == {"x": [2**53 + 1]}


def test_prose_is_not_split(read):
    feeds, _ = read(TEXT, 'Text\nWell, well; well\n"two\nlines"\n')
    assert feeds == {"text": ["Well, well; well", "two\nlines"]}


def test_a_named_input_takes_its_own_column(read):
    assert read(COLUMN, "w,x\n1,2\n3,4\n", name="x")[0] == {"x": [2, 4]}


@pytest.mark.parametrize(
    ("ports", "content", "message", "fix", "expected"),
    [
        (
            MATRIX,
            "a;b\n1.234;2\n",
            "line 2, column 'a': '1.234' could be",
            "decimal=,",
            [[1234, 2]],
        ),
        (MATRIX, '2,"1,234"\n', "line 1, column 2: '1,234' could be", "decimal=.", [[2, 1234]]),
        (MATRIX, "0,1\n5,6\n", "line 1, '0,1', could be a header", "header=1", [[5, 6]]),
        (MATRIX, "0,1\n5,6\n", "could be a header", "header=no", [[0, 1], [5, 6]]),
        (MATRIX, "id,2024\n5,6\n", "line 1, column 1: 'id' is not a", "header=1", [[5, 6]]),
        (MATRIX, "a,b,c\n5,6,7\n", "its table is 1 by 3", "columns=c,a", [[7, 5]]),
        (MATRIX, "5,6,iris\n", "column 3: 'iris' is not a number", "columns=1,2", [[5, 6]]),
        (MATRIX, b"\xb5,b\n5,6\n", "line 1 is not utf-8", "encoding=cp1252", [[5, 6]]),
        (MATRIX, "5:6\n", "'5:6' is not a number", "delimiter=:", [[5, 6]]),
        (COLUMN, "a\n1,5\n2,5\n", "line 1, 'a', has a width of 1", "decimal=,", [1.5, 2.5]),
        (TEXT, "review\ngood\n", "line 1, 'review', could be a header", "header=1", ["good"]),
        (TEXT, "id,review\n7,good\n", "could be a header", "columns=review", ["good"]),
    ],
)
def test_doubt_is_settled_by_the_user(read, ports, content, message, fix, expected):
    with pytest.raises(CommandError, match=message):
        read(ports, content)
    assert read(ports, content, fix)[0] == {ports[0].name: expected}


@pytest.mark.parametrize(
    ("ports", "file", "content", "message"),
    [
        (MATRIX, "in.csv", " \n", "it is empty"),
        (MATRIX, "in.csv", "a,b\n", "no rows below its header"),
        (MATRIX, "in.csv", "a,b\n1,2\n3\n", "line 3, '3', has a width of 1"),
        (MATRIX, "in.csv", "a,b\n1,2,3\n4,5\n", "line 2, '1,2,3', has a width of 3"),
        (MATRIX, "in.csv", 'a,b\n"1,2\n3,4\n', "line 2 is not CSV"),
        (MATRIX, "in.csv", "a,b\nkg,m\n1,2\n", "line 2, column 'a': 'kg' is not a number"),
        (MATRIX, "in.csv", "1,2\n3,4%\n", "line 2, column 2: '4%' is not a number"),
        (MATRIX, "in.csv", "1_0,2\n", "'1_0' is not a number"),
        (COLUMN, "in.csv", "1\n\n3\n", "line 2 is blank"),
        (MATRIX, "in.csv.gz", gzip.compress(b"1,2\n")[:-9], "cannot be read: .* ended"),
        (MATRIX, "in.csv.gz", "1,2\n", "Not a gzipped file"),
        (TOKENS[:1], "in.json", '{"input_ids": [5, 6], "mask": [1, 1]}', "nothing for the inputs"),
        (COLUMN, "in.csv", "#DIV/0!\n2\n", "line 1, column 1: '#DIV/0!' is not a number"),
        (PEOPLE, "in.csv", "name,weightkg,visits\nA,1,2.5\n", "line 2, column 'visits'.* 2.5"),
        (PEOPLE, "in.csv", "name,weightkg,visits\nA,1,\n", "cannot hold a missing value"),
        (PEOPLE, "in.csv", "name,weightkg,visits\nA,1,2\nTotal,1,2\n", "line 3 .*'Total'"),
        (PEOPLE, "in.csv", "name,wieght,visits\nA,1,2\n", "no file gives input 'weight__kg_'"),
        (PEOPLE, "in.csv", "name,visits\nA,2\n", "no file gives input 'weight__kg_'"),
        (PEOPLE, "in.csv", "name,visits,visits\nA,1,2\n", "could each be 'visits'"),
        (PEOPLE, "in.csv", "1,2,3\n", "does not say which input"),
        (MATRIX, "in.json", "", "it is empty"),
        (MATRIX, "in.json", "[[1, 2],\n// two\n[3, 4]]", "line 2, column 1 .* at '// two'"),
        (MATRIX, "in.json", "[1, 2], [3, 4]", "Extra data"),
        (MATRIX, "in.json", '{"x": [[1, 2]], "x": [[3, 4]]}', "the key 'x' twice"),
        (MATRIX, "in.json", '[{"a": 1, "b": 2}, {"a": 1, "b": "2"}]', "record 2, column 'b'"),
        (MATRIX, "in.json", '[{"a": 1, "b": 2}, 3]', "record 2, 3, is not an object"),
        (MATRIX, "in.json", "[" * 100_000, "cannot be read as JSON"),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, str) else "",
)
def test_a_bad_file_is_explained(read, ports, file, content, message):
    with pytest.raises(CommandError, match=message):
        read(ports, content, file=file)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("header=yes", "--csv takes"),
        ("header=9", "line 9 cannot be the header"),
        ("columns=z", "no column 'z', only \\['a', 'b'\\]"),
        ("encoding=klingon", "unknown encoding: klingon"),
        ("delimiter=::", "--csv takes"),
    ],
)
def test_a_bad_setting_is_explained(read, setting, message):
    with pytest.raises(CommandError, match=message):
        read(MATRIX, "a,b\n1,2\n", setting)
