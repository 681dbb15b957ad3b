"""Whole commands, each timed as a process and checked to have done its work."""

from benchmarks.commands.bulk import export, parquet, seed
from benchmarks.commands.changes import changes
from benchmarks.commands.deploys import deploy, deploy_many
from benchmarks.commands.nights import many_spiders
from benchmarks.commands.reports import help_text, status_large, status_many

CASES = {
    case.__name__: case
    for case in (
        deploy,
        deploy_many,
        status_many,
        status_large,
        many_spiders,
        seed,
        export,
        changes,
        parquet,
        help_text,
    )
}
