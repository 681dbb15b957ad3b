"""Reading start URLs from flags and files, and checking all of them before any is used."""

from fleet.seeds.model import FORMATS, SCHEMES, STDIN, SeedInput
from fleet.seeds.reader import read_seeds
from fleet.seeds.spool import Batch, Spool

__all__ = ["FORMATS", "SCHEMES", "STDIN", "Batch", "SeedInput", "Spool", "read_seeds"]
