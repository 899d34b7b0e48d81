import os

import pytest

from llava_probe.backends.openai import batch, faults
from tests.backends.fake_openai import FakeOpenAI
from tests.backends.helpers import KEY


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Every test here has the SDK's default address on loopback, and none of the user's keys."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "LLAVA_PROBE_KEY_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setattr(faults, "FIRST_WAIT", 0.005)
    monkeypatch.setattr(faults, "OUTAGE_SECONDS", 0.3)
    monkeypatch.setattr(batch, "FIRST_POLL_SECONDS", 0.005)
    with FakeOpenAI() as fake:
        monkeypatch.setenv("OPENAI_BASE_URL", fake.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield fake
