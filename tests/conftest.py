import os

import pytest
from hypothesis import settings

os.environ["TRITON_INTERPRET"] = "1"  # Before Triton is imported, so that its kernels run on a CPU.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def twins(tmp_path_factory):
    """A small random checkpoint of each LLaVA family."""
    from scripts.twins import FAMILIES, save_twin, twin

    folder = tmp_path_factory.mktemp("twins")
    return {family: save_twin(folder / family, *twin(family)) for family in FAMILIES}


@pytest.fixture(scope="session")
def smolvlm():
    from llava_probe.backends.checkpoints import locate

    return locate("HuggingFaceTB/SmolVLM-256M-Instruct", None)
