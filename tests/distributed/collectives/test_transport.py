import pytest

from tenure.distributed.collectives.transport import LocalTransport
from tenure.distributed.rendezvous import Rendezvous
from tests.distributed.collectives.transport_contract import DEVICES, TransportContract


class TestLocalTransport(TransportContract):
    @pytest.fixture
    def transports(self):
        return dict.fromkeys(DEVICES, LocalTransport(Rendezvous()))
