import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobcube import units
from jobcube.placement.quantities import parse_quantity
from jobcube.resources import GpuRequest
from jobcube.units import parse_cpu, parse_duration, parse_gpu, parse_memory, parse_volumes
from jobcube.workload import Volume

PARSERS = (parse_cpu, parse_duration, parse_gpu, parse_memory, parse_volumes)


@pytest.mark.parametrize(
    ("parse", "written", "meant"),
    [
        (parse_memory, "4G", 4 * 10**9),
        (parse_memory, "4 GB", 4 * 10**9),
        (parse_memory, "4Gi", 4 * 2**30),
        (parse_memory, "1.5gib", 3 * 2**29),
        (parse_memory, "2G~4G", 4 * 10**9),
        (parse_memory, 2**30, 2**30),
        (parse_cpu, "500m", 0.5),
        (parse_cpu, 2, 2),
        (parse_duration, "1h30m", 5400),
        (parse_duration, "0.5", 0.5),
        (parse_gpu, "0(V100)", GpuRequest()),
        (parse_gpu, "1（v100）", GpuRequest(1, ("v100",))),
        (parse_gpu, "2(A100, A40)", GpuRequest(2, ("A100", "A40"))),
        (parse_gpu, "1(npu,910)", GpuRequest(1, ("910",), vendor="npu")),
        (parse_gpu, 0.07, GpuRequest(1, memory_percent=7, cores=7)),
        (parse_gpu, "10G，0.5", GpuRequest(1, memory=10**10, cores=50)),
        (parse_gpu, {"count": "2", "types": "T4", "min_memory": "1Gi"}, GpuRequest(2, ("T4",), 2**30)),
        (parse_volumes, "a(pvc):/a;4G(memory):/b", (Volume("pvc", "a", "/a"), Volume("memory", "4Gi", "/b"))),
        (
            parse_volumes,
            [{"pvc": "a", "path": "/a", "sub_path": "b", "read_only": True}],
            (Volume("pvc", "a", "/a", "b", True),),
        ),
    ],
)
def test_values_mean_what_their_writer_meant(parse, written, meant):
    assert parse(written) == meant


@pytest.mark.parametrize(
    ("parse", "written", "cause"),
    [
        (parse_memory, "512m", "thousandths of a byte.*512M"),
        (parse_memory, 4, "no unit.*4G"),
        (parse_memory, "4X", "unknown unit 'X'"),
        (parse_cpu, True, "expected a number of cores"),
        (parse_cpu, "0", "too small"),
        (parse_duration, "1:30", "not a duration"),
        (parse_gpu, -1, "without reserving"),
        (parse_gpu, 1.5, "neither whole cards nor a share"),
        (parse_gpu, {"type": "T4"}, "did you mean 'types'"),
        (parse_gpu, {"memory": "1G", "memory_percent": 5}, "both"),
        (parse_volumes, "a(pcv):/a", "did you mean 'pvc'"),
        (parse_volumes, {"pvc": "a", "path": "/a", "sub_path": "../b"}, "stay inside"),
        (parse_volumes, "a(pvc):/a,b(pvc):/a/", "two volumes"),
    ],
)
def test_a_slip_is_refused_by_name(parse, written, cause):
    with pytest.raises(ValueError, match=cause):
        parse(written)


@given(st.text("0123456789.,~()-: GMimhs/pvc٣²") | st.floats() | st.integers() | st.lists(st.none()))
def test_nothing_but_a_value_error_escapes(written):
    for parse in PARSERS:
        try:
            parse(written)
        except ValueError as error:
            assert type(error) is ValueError  # noqa: PT017


@given(st.integers(4 * 2**20, 2**42))
def test_kubernetes_reads_a_formatted_size_exactly(size):
    assert parse_quantity(units.format_memory(size)) == parse_memory(units.format_memory(size)) == size


@pytest.mark.parametrize(
    ("written", "text"),
    [
        ({"pvc": "work", "path": "/mnt/owner", "sub_path": "owner"}, "work(pvc):/mnt"),
        ("data(storage):/d", "data(pvc-share):/d"),
        ("4G(memory):/dev/shm", "4G(memory):/dev/shm"),
    ],
)
def test_volumes_are_written_as_cube_studio_means_them(written, text):
    assert units.format_volume(units.parse_volume(written), "owner") == text
