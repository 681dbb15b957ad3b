"""Why nothing is happening, and what will go wrong later. No crawl data is changed."""

from fleet.operations.doctor.diagnosis import Diagnosis, doctor
from fleet.operations.doctor.finding import Finding

__all__ = ["Diagnosis", "Finding", "doctor"]
