"""Device names and rendezvous keys: each is refused, or means the same when it is spelled again."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenure.core.devices import Device, DeviceName, local_devices
from tenure.distributed.rendezvous import Key
from tenure.errors import InvalidArgument
from tests.fuzz.mutations import spliced

FULL = "/job:localhost/replica:0/task:0/device:CPU:1"
NAMES = st.sampled_from([FULL, "CPU:1", "/cpu:*", "/task:0/device:CPU", "/job:*", "/", ""])
WORDS = st.text(max_size=3) | st.sampled_from(
    [*"/:;*%-_\n\0٣²\ud800", "/job:", "/gpu:", "/device:", "%3B", "%25", "007", "9" * 5000]
)
DEVICES = local_devices(2)


@given(NAMES, st.data())
def test_device_names(name, data):
    text = spliced(data, name, WORDS)
    with suppress(InvalidArgument):
        assert DEVICES.find(text) in DEVICES
    with suppress(InvalidArgument):
        device = Device(text, 0)
        assert device.type == DeviceName.parse(text).type
    try:
        parsed = DeviceName.parse(text)
    except InvalidArgument:
        return
    assert DeviceName.parse(str(parsed)) == parsed


@given(NAMES, st.data())
def test_keys(name, data):
    text = spliced(data, f"{FULL};1ed2;{name};edge", WORDS)
    try:
        key = Key.parse(text)
    except InvalidArgument:
        return
    assert Key.parse(str(key)) == key


@given(st.lists(WORDS.filter(bool), min_size=1).map("".join))
def test_any_edge_survives_in_a_key(edge):
    assert Key.parse(str(Key(FULL, 1, FULL, edge))).edge == edge


@pytest.mark.parametrize("form", ["/task:{};0;/;e", "/;0;/cpu:{};e"])
def test_a_number_with_more_digits_than_python_reads(form):
    with pytest.raises(InvalidArgument):
        Key.parse(form.format("9" * 5000))
