"""Read YAML and JSON files, and decode them with every mistake reported by line."""

from jobcube.documents.decoder import INVALID, Decoder, Node, Parse, about
from jobcube.documents.editors import json_schema
from jobcube.documents.nodes import Map, Seq, Text, leaves, line_of
from jobcube.documents.reader import parse, read, read_bytes
from jobcube.documents.scalars import describe, is_null, to_data

__all__ = [
    "INVALID",
    "Decoder",
    "Map",
    "Node",
    "Parse",
    "Seq",
    "Text",
    "about",
    "describe",
    "is_null",
    "json_schema",
    "leaves",
    "line_of",
    "parse",
    "read",
    "read_bytes",
    "to_data",
]
