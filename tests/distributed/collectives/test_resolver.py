import pytest

from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import INT32
from tenure.distributed.collectives.resolver import Resolver
from tenure.errors import Internal, InvalidArgument
from tenure.plan.collectives import Kind
from tests.distributed.collectives.support import devices, request

A, B, C = devices(3)


@pytest.mark.parametrize(
    ("difference", "error_type"),
    [
        ({"kind": Kind.ALL_GATHER}, Internal),
        ({"dtype": INT32}, Internal),
        ({"shape": (2, 3)}, InvalidArgument),
        ({"source": 1}, Internal),
    ],
)
def test_a_request_must_agree_with_the_first_for_its_operation(difference, error_type):
    resolver, stop, usual = Resolver(), Cancellation(), {"kind": Kind.BROADCAST}
    resolver.admit(stop, request(A, **usual))
    resolver.admit(stop, request(C, **usual))
    with pytest.raises(error_type, match=f"the {min(difference)} .* {A.name}, but .* {B.name}"):
        resolver.admit(stop, request(B, **usual | difference))
    resolver.admit(stop, request(B, instance_key=1, **usual | difference))
    resolver.admit(stop, request(B, step_id=1, **usual | difference))


def test_a_step_takes_its_records_with_it():
    resolver, stop = Resolver(), Cancellation()
    resolver.admit(stop, request(A))
    resolver.admit(stop, request(A, step_id=1))
    resolver.end_step(0)
    with pytest.raises(InvalidArgument, match="disagree"):
        resolver.admit(stop, request(B, step_id=1, shape=()))
    resolver.end_step(1)
    assert not resolver._steps
