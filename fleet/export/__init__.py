"""Where items go: files, pipes and databases."""

from fleet.export.choose import destination_for
from fleet.export.destination import Destination, Options, RefusedError
from fleet.export.file import File
from fleet.export.records import Batch, Entries, Record
from fleet.export.stream import Stream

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
