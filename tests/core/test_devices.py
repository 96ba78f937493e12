import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenure.core.budget import MACHINE_BYTES
from tenure.core.devices import Device, DeviceList, DeviceName, local_devices
from tenure.errors import InvalidArgument

name = DeviceName.parse
NUMBERS = st.none() | st.integers(0, 12)
WORDS = st.sampled_from([None, "cpu", "CPU", "GPU", "a_1"])


@pytest.mark.parametrize(
    ("text", "fields", "printed"),
    [
        (
            "/job:foo_bar/replica:1/task:2/gpu:3",
            ("foo_bar", 1, 2, "GPU", 3),
            "/job:foo_bar/replica:1/task:2/device:GPU:3",
        ),
        (
            "/job:foo/cpu:1/task:2/replica:1",
            ("foo", 1, 2, "CPU", 1),
            "/job:foo/replica:1/task:2/device:CPU:1",
        ),
        ("/gpu:*/job:*/replica:4", (None, 4, None, "GPU", None), "/replica:4/device:GPU:*"),
        ("/job:*/device:GPU/replica:4", (None, 4, None, "GPU", None), "/replica:4/device:GPU:*"),
        ("/device:cpu:3", (None, None, None, "cpu", 3), "/device:cpu:3"),
        ("/task:1/gpu:1/task:2/device:CPU", (None, None, 2, "CPU", None), "/task:2/device:CPU:*"),
        ("", (), ""),
        ("/", (), ""),
        ("CPU:10", (None, None, None, "CPU", 10), "/device:CPU:10"),
        ("cpu:0", (None, None, None, "cpu", 0), "/device:cpu:0"),
    ],
)
def test_parse_and_print(text, fields, printed):
    assert name(text) == DeviceName(*fields)
    assert str(name(text)) == printed


@given(st.builds(DeviceName, WORDS, NUMBERS, NUMBERS, WORDS, NUMBERS))
def test_what_is_printed_parses_back(device):
    assert name(str(device)) == device


@pytest.mark.parametrize(
    "text",
    [
        "foobar",
        "gpu:3",
        "/job:123",
        "/replica:-1",
        "/gpu:",
        "/device:gpu:",
        "/bar:3",
        "/tpu:0",
        "/gpu:3/extra",
        "//",
    ],
)
def test_bad_full_names(text):
    with pytest.raises(InvalidArgument, match=re.escape(repr(text))):
        DeviceName.parse_full(text)


@pytest.mark.parametrize("text", ["cpu:abc", "abc:", "abc", "CPU:*", "/cpu:0", "CPU:0\n"])
def test_bad_local_names(text):
    with pytest.raises(InvalidArgument, match="not a local device name"):
        DeviceName.parse_local(text)


@pytest.mark.parametrize(
    ("pattern", "other", "matches", "compatible"),
    [
        ("/gpu:*", "/job:w/gpu:3", True, True),
        ("", "/task:2", True, True),
        ("/cpu:*", "/task:2", False, True),
        ("/task:0", "/task:2", False, False),
        ("/cpu:3", "/device:cpu:3", False, False),
    ],
)
def test_matching(pattern, other, matches, compatible):
    assert name(pattern).matches(name(other)) == matches
    assert name(pattern).is_compatible(name(other)) == compatible


def test_an_address_space_needs_job_replica_and_task():
    here = name("/job:w/replica:0/task:0/cpu:0")
    assert here.same_address_space(name("/job:w/replica:0/task:0/gpu:1"))
    assert not here.same_address_space(name("/job:w/replica:0/task:1/cpu:0"))
    assert not name("/job:w/task:0").same_address_space(name("/job:w/task:0"))


def test_unset_fields_sort_first_and_numbers_numerically():
    texts = ["", "/cpu:*", "/cpu:0", "/task:2", "/task:2/cpu:9", "/task:10", "/job:a", "/job:b"]
    assert sorted(map(name, reversed(texts))) == list(map(name, texts))


def test_completing():
    base = name("/job:w/replica:0/task:1/cpu:0")
    assert name("/task:2/gpu:*").complete(base) == name("/job:w/replica:0/task:2/gpu:0")
    with pytest.raises(InvalidArgument, match="partial"):
        base.complete(name("/job:w"))


@pytest.mark.parametrize("mode", ["strict", "soft", "override", "fill"])
def test_merging_without_conflict(mode):
    merged = name("/job:foo/replica:0").merge(name("/replica:0/task:1"), mode)
    assert merged == name("/job:foo/replica:0/task:1")
    assert name("/gpu:1").merge(name("/gpu:*"), mode) == name("/gpu:1")


@pytest.mark.parametrize(
    ("first", "second", "field", "soft", "override", "fill"),
    [
        ("/gpu:1", "/gpu:2", "ids", "/gpu:*", "/gpu:2", "/gpu:1"),
        ("/gpu:*", "/cpu:1", "types", "", "/cpu:1", "/gpu:1"),
    ],
)
def test_merging_other_types_and_ids(first, second, field, soft, override, fill):
    with pytest.raises(InvalidArgument, match=field):
        name(first).merge(name(second))
    for mode, expected in {"soft": soft, "override": override, "fill": fill}.items():
        assert name(first).merge(name(second), mode) == name(expected)


@pytest.mark.parametrize("parts", [("job", "a", "b"), ("replica", 0, 1), ("task", 0, 1)])
def test_only_fill_merges_other_processes(parts):
    field, *values = parts
    first, second = (name(f"/{field}:{value}") for value in values)
    for mode in ("strict", "soft", "override"):
        with pytest.raises(InvalidArgument, match=f"their {field}s differ"):
            first.merge(second, mode)
    assert first.merge(second, "fill") == first


def test_a_device_has_a_complete_canonical_name():
    device = Device("/task:1/gpu:3/job:w/replica:0", incarnation=7)
    assert (device.name, device.type) == ("/job:w/replica:0/task:1/device:GPU:3", "GPU")
    with pytest.raises(InvalidArgument, match="lacks"):
        Device("/gpu:3", incarnation=7)


def test_local_devices():
    devices = local_devices(2)
    assert [(device.name, device.type, device.memory_limit) for device in devices] == [
        (f"/job:localhost/replica:0/task:0/device:CPU:{index}", "CPU", MACHINE_BYTES)
        for index in (0, 1)
    ]
    assert devices[0].incarnation != local_devices(1)[0].incarnation
    with pytest.raises(InvalidArgument, match="at least one CPU"):
        local_devices(0)


def test_a_list_is_a_snapshot():
    source = list(local_devices(2))
    devices = DeviceList(source)
    source.clear()
    assert len(devices) == 2
    assert list(devices[1:]) == [devices[-1]]


def test_an_index_out_of_range():
    with pytest.raises(InvalidArgument, match="no device 2") as caught:
        local_devices(2)[2]
    assert isinstance(caught.value, IndexError)


def test_find_takes_the_first_match():
    devices = local_devices(2)
    for wanted in (devices[1], devices[1].name, "CPU:1", "/cpu:1"):
        assert devices.find(wanted) is devices[1]
    assert devices.find("/job:localhost") is devices[0]


@pytest.mark.parametrize("wanted", ["CPU:2", "cpu:0", "/job:worker", "nonsense"])
def test_find_names_the_request_and_the_devices(wanted):
    with pytest.raises(InvalidArgument, match=f"'{wanted}'.*device:CPU:0, .*device:CPU:1"):
        local_devices(2).find(wanted)
