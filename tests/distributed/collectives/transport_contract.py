"""What every `Transport` must do.

Subclass `TransportContract` with a fixture `transports`: for each of `DEVICES`, the transport that
it uses in one step.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import BY_CODE
from tenure.errors import Aborted, Cancelled, DeadlineExceeded, Internal
from tests.distributed.collectives.support import devices

DEVICES = A, B, C = devices(1, 1, 1)


def send(transports, array, source=A, tag="tag"):
    transports[source].send(source, B, tag, np.asarray(array))


def recv(transports, source=A, tag="tag", cancellation=None):
    return transports[B].recv(source, B, tag, cancellation or Cancellation(timeout=10))


class TransportContract:
    @pytest.mark.parametrize("shape", [(), (0,), (2, 3)])
    def test_every_dtype_arrives_intact(self, transports, shape):
        for dtype in BY_CODE.values():
            array = np.full(shape, "text" if dtype.hasobject else 1, dtype)
            send(transports, array)
            np.testing.assert_array_equal(recv(transports), array, strict=True)

    def test_a_strided_view_arrives_intact(self, transports):
        view = np.arange(12).reshape(3, 4).T[::2]
        send(transports, view)
        np.testing.assert_array_equal(recv(transports), view, strict=True)

    def test_each_source_and_tag_is_a_queue_of_its_own(self, transports):
        channels = [(A, "x"), (C, "x"), (A, "x;y")]
        for value in range(9):
            send(transports, value, *channels[value % 3])
        for index, channel in reversed(list(enumerate(channels))):
            assert [recv(transports, *channel) for _ in range(3)] == [index, index + 3, index + 6]

    def test_each_side_owns_its_array(self, transports):
        array = np.ones(3)
        send(transports, array)
        array[:] = 2
        received = recv(transports)
        received += 10
        assert (received.tolist(), array.tolist()) == ([11] * 3, [2] * 3)

    def test_a_receiver_that_gave_up_swallows_nothing(self, transports):
        with pytest.raises(DeadlineExceeded):
            recv(transports, cancellation=Cancellation(timeout=0.01))
        cancellation = Cancellation(timeout=10)
        with ThreadPoolExecutor() as pool:
            pending = pool.submit(recv, transports, cancellation=cancellation)
            cancellation.cancel("asked")
            assert isinstance(pending.exception(), Cancelled)
        send(transports, 7)
        assert recv(transports) == 7

    def test_an_abort_reaches_other_members_and_the_first_error_stays(self, transports):
        with ThreadPoolExecutor() as pool:
            pending = pool.submit(recv, transports)
            transports[C].abort(Aborted("first"))
            with pytest.raises(Aborted, match="first"):
                pending.result()
        transports[C].abort(Internal("second"))
        with pytest.raises(Aborted, match="first"):
            send(transports, 7, source=C)
        with pytest.raises(Aborted, match="first"):
            recv(transports)
