import pytest

from tenure.runtime.collectives import LocalTransport
from tenure.runtime.rendezvous import Rendezvous
from tests.runtime.collectives.transport_contract import DEVICES, TransportContract


class TestLocalTransport(TransportContract):
    @pytest.fixture
    def transports(self):
        return dict.fromkeys(DEVICES, LocalTransport(Rendezvous()))
