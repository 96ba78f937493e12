import pytest

from tenure.ops import registry
from tenure.providers.registry import PROVIDERS


@pytest.fixture(autouse=True)
def forget_registered_providers():
    before = dict(PROVIDERS)
    yield
    for name in PROVIDERS.keys() - before.keys():
        del PROVIDERS[name]


@pytest.fixture(autouse=True)
def forget_registered_operators(monkeypatch):
    registry.load_families()
    monkeypatch.setattr(registry, "_operators", registry._operators.copy())
