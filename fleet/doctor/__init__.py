"""A program that finds what is wrong with a fleet, or soon will be. It changes no crawl data."""

from fleet.doctor.diagnosis import Diagnosis, doctor
from fleet.doctor.finding import Finding

__all__ = ["Diagnosis", "Finding", "doctor"]
