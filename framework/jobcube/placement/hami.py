"""HAMi shares cards between pods. This is its inventory, its bookkeeping and its choice of cards."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec
from msgspec import Struct

from jobcube.placement.objects import Container, Item, amounts
from jobcube.placement.quantities import counted
from jobcube.resources import GpuRequest
from jobcube.units import MIB

GPU = "nvidia.com/gpu"
MEMORY = "nvidia.com/gpumem"
PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
SHARES = (MEMORY, PERCENT, CORES)
RESOURCES = (GPU, *SHARES, "nvidia.com/priority")
SCHEDULER = "hami-scheduler"
USE_TYPE = "nvidia.com/use-gputype"
AVOID_TYPE = "nvidia.com/nouse-gputype"

_MOST_MIG_SLICES = 7
_TOO_FULL = "at most {} free"  # Filled in once for all the cards that are too full.


class Card(Struct, gc=False):
    """An entry of a node's inventory, under HAMi's own names. Its JSON leaves out zero values."""

    id: str
    count: int = 0  # Slots: how many containers may share it.
    devmem: int = 0  # MiB.
    devcore: int = 0
    type: str = ""
    numa: int = 0
    health: bool = False
    mode: str = "hami-core"
    cordoned: bool = False

    @property
    def model(self) -> str:
        """Releases differ in whether they put the vendor before the driver's name for the card."""
        return self.type.removeprefix("NVIDIA-")

    @property
    def usable(self) -> bool:
        return self.health and not self.cordoned


Use = tuple[int, int, int]  # Slots, MiB and cores taken of one card.
_UNUSED: Use = (0, 0, 0)
_decode_cards = msgspec.json.Decoder(list[Card]).decode


class Ask(Struct, frozen=True):
    """What one container wants of each of `count` distinct cards."""

    count: int
    memory: int  # MiB. Zero leaves it to `percent`.
    percent: int
    cores: int

    def memory_on(self, card: Card) -> int:
        return self.memory or card.devmem * self.percent // 100


def _annotation(item: Item, name: str) -> str:
    notes = item.metadata.annotations
    return notes.get("hami.io/" + name) or notes.get("4pd.io/" + name, "")


def cards_of(node: Item) -> list[Card]:
    """Raises ValueError for an inventory that HAMi could not read either."""
    text = _annotation(node, "node-nvidia-register").strip()
    try:
        if text.startswith("["):
            cards = _decode_cards(text)
        else:
            cards = [_old_card(entry) for entry in text.split(":") if entry]
    except (ValueError, msgspec.DecodeError) as error:
        raise ValueError(f"its HAMi inventory cannot be read ({error})") from error
    cordoned = _listed(_annotation(node, "device-cordon"))
    for card in cards:
        card.cordoned = card.id in cordoned
    return cards


def _old_card(entry: str) -> Card:
    """Before 2.8: seven fields, and from 2.5 also the index and the mode."""
    name, slots, memory, cores, model, numa, health, *later = entry.split(",")
    mode = later[1] if len(later) > 1 else "hami-core"
    return Card(name, int(slots), int(memory), int(cores), model, int(numa), health == "true", mode)


def assigned_node(pod: Item) -> str:
    """HAMi hands out cards a moment before the pod is bound."""
    return _annotation(pod, "vgpu-node")


def usage(pods: Iterable[Item]) -> dict[str, Use]:
    used: dict[str, Use] = {}
    for pod in pods:
        if not (text := _annotation(pod, "vgpu-devices-allocated")):
            continue
        entries = text.removesuffix(";").split(";")
        # From 2.9 init containers come first. They end before the others start, so only the peak counts.
        inits = len(pod.spec.init_containers) if len(entries) > len(pod.spec.containers) else 0
        held = _held(":".join(entries[inits:]))
        for entry in entries[:inits]:
            _raise_to(held, _held(entry))
        for card, use in held.items():
            used[card] = _plus(used[card], use) if card in used else use
    return used


def _held(text: str) -> dict[str, Use]:
    held: dict[str, Use] = {}
    for entry in text.split(":"):
        fields = entry.split(",")
        if len(fields) >= 4 and fields[2].isdecimal() and fields[3].isdecimal():
            card = fields[0].partition("[")[0]  # MIG adds "[slice]".
            use = 1, int(fields[2]), int(fields[3])
            held[card] = _plus(held[card], use) if card in held else use
    return held


def _plus(one: Use, other: Use) -> Use:
    return one[0] + other[0], one[1] + other[1], one[2] + other[2]


def _raise_to(used: dict[str, Use], peak: Mapping[str, Use]) -> None:
    for card, other in peak.items():
        one = used.get(card, _UNUSED)
        used[card] = max(one[0], other[0]), max(one[1], other[1]), max(one[2], other[2])


def asks_of(containers: Iterable[Container]) -> list[Ask]:
    """With the defaults that the webhook and the scheduler fill in."""
    asks = []
    for container in containers:
        limits = amounts(container.resources.limits if container.resources else None)
        given = {name: limits[name] // 1000 for name in (GPU, *SHARES) if name in limits}
        exclusive = given[PERCENT] == 100 if PERCENT in given else MEMORY not in given
        cores = min(100, given.get(CORES, 100 if exclusive else 0))
        if count := given.get(GPU, 1 if given else 0):
            asks.append(Ask(count, given.get(MEMORY, 0), given.get(PERCENT) or 100, cores))
    return asks


def allocate(
    cards: Sequence[Card],
    used: Mapping[str, Use],
    inits: Sequence[Ask],
    asks: Sequence[Ask],
    notes: Mapping[str, str],
) -> dict[str, Use] | str:
    """The node's usage with this pod on it, or why its cards refuse. `notes` are the pod's annotations."""
    after = dict(used)
    for ask in asks:
        if refusal := _take(cards, after, ask, notes):
            return refusal if len(asks) == 1 else f"{refusal} (the pod has {len(asks)} GPU containers)"
    for ask in inits:
        during = dict(used)
        if refusal := _take(cards, during, ask, notes):
            return f"{refusal} (for an init container)"
        _raise_to(after, during)
    return after


def _take(cards: Sequence[Card], used: dict[str, Use], ask: Ask, notes: Mapping[str, str]) -> str | None:
    if ask.count > len(cards) and all(card.mode != "mig" for card in cards):
        return (
            f"has {counted(len(cards), 'physical card')}, and the pod asks for {ask.count} distinct ones; "
            f"its {sum(card.count for card in cards)} allocatable {GPU} are sharing slots, not cards, "
            f"so ask for at most {len(cards)}"
        )
    policy = notes.get("hami.io/gpu-scheduler-policy", "spread")
    by_numa = notes.get("nvidia.com/numa-bind", "").lower() in ("1", "t", "true")
    order = sorted(cards, key=lambda card: _load(card, used), reverse="binpack" in policy)
    refusals: list[str] = []
    most_free = 0
    chosen: dict[int, list[Card]] = {}
    for card in order:
        for _ in range(_MOST_MIG_SLICES if card.mode == "mig" else 1):
            group = chosen.setdefault(card.numa if by_numa else 0, [])
            use = used.get(card.id, _UNUSED)
            if slices := card.mode == "mig" and group.count(card):
                use = _plus(use, (slices, slices * ask.memory_on(card), slices * ask.cores))
            if refusal := _mismatch(card, notes) or _shortage(card, use, ask, "mutex" in policy):
                refusals.append(refusal)
                if refusal.endswith(_TOO_FULL):
                    most_free = max(most_free, card.devmem - use[1])
                break
            group.append(card)
            if len(group) == ask.count:
                for taken in group:
                    used[taken.id] = _plus(used.get(taken.id, _UNUSED), (1, ask.memory_on(taken), ask.cores))
                return None
    suitable = max(map(len, chosen.values()), default=0)
    causes = "; ".join(f"{counted(count, 'card')}: {why}" for why, count in Counter(refusals).most_common(3))
    causes = causes.replace(_TOO_FULL, _TOO_FULL.format(most_free))
    needed = counted(ask.count, "card") + (" on one NUMA node" if by_numa else "")
    summary = f"the pod needs {needed}, and {suitable} of {len(cards)} will do"
    return f"{summary} ({causes})" if causes else summary


def _load(card: Card, used: Mapping[str, Use]) -> float:
    slots, memory, cores = used.get(card.id, _UNUSED)
    return slots and slots / (card.count or 1) + memory / (card.devmem or 1) + cores / (card.devcore or 1)


def part_taken(card: Card, use: Use) -> float:
    """A share counts as its largest part of a card: of its slots, its memory or its cores."""
    slots, memory, cores = use
    return min(1, max(slots / (card.count or 1), memory / (card.devmem or 1), cores / (card.devcore or 100)))


def _listed(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def _mismatch(card: Card, notes: Mapping[str, str]) -> str | None:
    if not card.usable:
        return "cordoned" if card.health else "unhealthy"
    if not notes:
        return None
    model = card.type.upper()
    if any(word in model for word in _listed(notes.get(AVOID_TYPE, "").upper())):
        return f"{card.model} is excluded by nouse-gputype '{notes[AVOID_TYPE]}'"
    if (wanted := _listed(notes.get(USE_TYPE, "").upper())) and not any(word in model for word in wanted):
        return f"{card.model} does not match use-gputype '{notes[USE_TYPE]}'"
    if card.mode not in notes.get("nvidia.com/vgpu-mode", card.mode):
        return f"in mode {card.mode}"
    if card.id in _listed(notes.get("nvidia.com/nouse-gpuuuid", "")):
        return "excluded by nouse-gpuuuid"
    if card.id not in (_listed(notes.get("nvidia.com/use-gpuuuid", "")) or [card.id]):
        return "not named in use-gpuuuid"
    return None


def _shortage(card: Card, use: Use, ask: Ask, alone: bool) -> str | None:
    slots, memory, cores = use
    if slots >= card.count:
        return f"all {card.count} slots taken"
    if (wanted := ask.memory_on(card)) > card.devmem:
        return f"{wanted} MiB asked, {card.devmem} MiB in all"
    if wanted > card.devmem - memory:
        return f"{wanted} MiB asked, {_TOO_FULL}"
    if ask.cores > card.devcore - cores:
        return f"{ask.cores}% of the cores asked, {max(0, card.devcore - cores)}% free"
    if slots and (alone or ask.cores == card.devcore == 100):
        return "in use, and the pod wants it alone"
    if card.devcore and cores == card.devcore:
        return "all cores reserved"
    return None


def share_limits(request: GpuRequest) -> dict[str, int]:
    """Bare integers: given `4Gi`, HAMi would start the pod with no card at all."""
    memory = request.memory and math.ceil(request.memory / MIB)
    limits = {MEMORY: memory, PERCENT: request.memory_percent, CORES: request.cores}
    return {name: amount for name, amount in limits.items() if amount is not None}


def model_annotations(model: str, all_models: Iterable[str]) -> dict[str, str]:
    """HAMi matches substrings, so each longer name that contains the model's must be excluded."""
    longer = {other for other in all_models if model.upper() in other.upper() and other != model}
    if model[-1].isdigit():
        longer.add(f"{model}0")  # An A100 or L40 that joins while an A10's or L4's pod is pending.
    return {USE_TYPE: model, AVOID_TYPE: ",".join(sorted(longer))} if longer else {USE_TYPE: model}
