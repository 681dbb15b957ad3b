"""Where items go: files, pipes and databases."""

from fleet.outputs.choose import destination_for
from fleet.outputs.destination import Destination, Options, RefusedError
from fleet.outputs.file import File
from fleet.outputs.records import Batch, Entries, Record
from fleet.outputs.stream import Stream

__all__ = [
    "Batch",
    "Destination",
    "Entries",
    "File",
    "Options",
    "Record",
    "RefusedError",
    "Stream",
    "destination_for",
]
