import pytest
import quantkernels as qk
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def poisoned():
    """New tensors hold NaN or the largest integer, so that memory left unwritten shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    if not any(found.device == "cuda:0" and found.is_built for found in qk.devices()):
        pytest.skip("this build has no kernels for the first GPU")
    return torch.device("cuda:0")


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return torch.device("cpu") if request.param == "cpu" else request.getfixturevalue("gpu")
