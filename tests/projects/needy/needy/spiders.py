import subprocess
import sys

from scrapy import Spider

from needy import question


class Asks(Spider):
    """Its item has the ANSWER of question.py, here and in a child process."""

    name = "asks"
    start_urls = ["data:,"]

    def parse(self, response):
        command = [sys.executable, question.__file__]
        child = subprocess.run(command, capture_output=True, text=True)
        yield {"job": str(question.ANSWER), "child": child.stdout.strip() or child.stderr}
