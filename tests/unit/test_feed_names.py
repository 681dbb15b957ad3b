from pathlib import Path

import pytest

from fleet.worker.startup.settings import own_uri

JOB = "1798200000-3f9a1c27be-c81f02d4"


@pytest.mark.parametrize(
    "expected",
    [
        "out@.jsonl",
        "v1.2/out@",
        "/dev/shm/example.com@.jsonl.gz",
        "C:\\my.feeds\\out@.csv",
        "file:///data/%(name)s.%(time)s@.json",
        "part-%(batch_id).3d@",
        "s3://key:secret@bucket.example/%(batch_time)s@.jl",
        "ftp://files.example.com/out@",
        "azure://account.example/box/out@.csv?sig=a.b",
    ],
)
def test_the_job_goes_before_the_extension(expected):
    before, _, after = expected.rpartition("@")
    assert own_uri(before + after, JOB) == f"{before}-c81f02d4{after}"


def test_a_path_stays_a_path():
    assert own_uri(Path("a/out.xml"), JOB) == Path("a/out-c81f02d4.xml")


@pytest.mark.parametrize(
    "uri",
    [
        *("stdout:", "/dev/stdout", "%(_job)s.jl"),
        *(f"file:///items/p/s/{JOB}.jl", "kafka://broker.example/topic"),
    ],
)
def test_what_workers_do_not_overwrite_keeps_its_name(uri):
    assert own_uri(uri, JOB) == uri
