"""Stands in for NVIDIA's C library, beneath the real `pynvml`, where this folder is on PYTHONPATH.

TEST_CARDS is a JSON list of [model, GiB in all, GiB in use].
"""

import ctypes
import json
import os
from types import SimpleNamespace

import pynvml

CARDS = json.loads(os.environ["TEST_CARDS"])


def index_of(handle):
    return ctypes.cast(handle, ctypes.c_void_p).value - 1


def succeed(*args):
    return pynvml.NVML_SUCCESS


def get_count(count):
    count._obj.value = len(CARDS)
    return pynvml.NVML_SUCCESS


def get_handle(index, handle):
    ctypes.c_void_p.from_buffer(handle._obj).value = index.value + 1
    return pynvml.NVML_SUCCESS if CARDS[index.value] else pynvml.NVML_ERROR_GPU_IS_LOST


def get_name(handle, text, size):
    text.value = CARDS[index_of(handle)][0].encode()
    return pynvml.NVML_SUCCESS


def get_uuid(handle, text, size):
    text.value = f"GPU-{index_of(handle)}".encode()
    return pynvml.NVML_SUCCESS


def get_memory(handle, memory):
    memory._obj.total, memory._obj.used = (size << 30 for size in CARDS[index_of(handle)][1:])
    return pynvml.NVML_SUCCESS


pynvml.nvmlLib = SimpleNamespace(
    nvmlInitWithFlags=succeed,
    nvmlShutdown=succeed,
    nvmlDeviceGetCount_v2=get_count,
    nvmlDeviceGetHandleByIndex_v2=get_handle,
    nvmlDeviceGetName=get_name,
    nvmlDeviceGetUUID=get_uuid,
    nvmlDeviceGetMemoryInfo=get_memory,
    nvmlDeviceGetComputeRunningProcesses_v3=succeed,
)
