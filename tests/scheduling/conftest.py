import pytest

from tests.support.cluster import control


@pytest.fixture(scope="module")
def advertised():
    control("gpus", "node-2", "Tesla-V100-SXM2-16GB", 2, 16384)
    control("gpus", "node-3", "NVIDIA-A100-SXM4-40GB", 4, 40960)
