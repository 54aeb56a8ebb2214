"""Types for keys that are written with units."""

from typing import Annotated

from msgspec import Meta

from jobcube.documents import Parse
from jobcube.documents.scalars import without_nulls
from jobcube.units import parse_duration, parse_memory, parse_volumes
from jobcube.workload import Volume

Memory = Annotated[int, Parse(parse_memory, {"type": ["string", "integer"], "examples": ["16Gi"]})]  # Bytes.
Duration = Annotated[
    float, Parse(parse_duration, {"type": ["string", "number"], "examples": ["90s"]})
]  # Seconds.
# No `user:password@`, which would end up in manifests and records.
Url = Annotated[str, Meta(pattern=r"^https?://[^@/\s]+(/\S*)?$")]
Volumes = Annotated[
    tuple[Volume, ...],
    Parse(lambda node: parse_volumes(without_nulls(node)), {"type": ["string", "object", "array"]}),
]
