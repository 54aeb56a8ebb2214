"""This machine's cards, from NVIDIA's management library."""

import os
from contextlib import ExitStack, suppress

from msgspec import Struct

_IDLE_MEMORY = 0.1  # A driver and a desktop take some of every card.


class LocalCard(Struct, frozen=True):
    uuid: str  # Unlike an index, it means the same card to NVML and to CUDA.
    model: str
    memory: int
    busy: bool


def local_cards() -> list[LocalCard]:
    """Those that this process may use. Without a driver there are none."""
    import pynvml

    cards: dict[str, LocalCard] = {}
    with suppress(pynvml.NVMLError), ExitStack() as cleanup:
        pynvml.nvmlInit()
        cleanup.callback(pynvml.nvmlShutdown)
        for index in range(pynvml.nvmlDeviceGetCount()):
            with suppress(pynvml.NVMLError):  # One card that fell off the bus must not hide the others.
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
                busy = memory.used > _IDLE_MEMORY * memory.total
                with suppress(pynvml.NVMLError):  # Not every driver lists processes.
                    busy = busy or bool(pynvml.nvmlDeviceGetComputeRunningProcesses(handle))
                uuid, model = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
                cards[str(index)] = LocalCard(uuid, model, memory.total, busy)
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(cards.values())
    names = visible.replace(",", " ").split()
    return [card for index, card in cards.items() if index in names or card.uuid.startswith(tuple(names))]
