import pytest
import torch


@pytest.fixture
def with_cuda_kernels():
    if torch.version.cuda is None:
        pytest.skip("needs a CUDA build of torch")


@pytest.fixture
def planted(build):
    """The program behind `simmer bench` and `simmer warm`, with planted_helper.cpp linked in."""
    return build / "bin/planted_helper"
