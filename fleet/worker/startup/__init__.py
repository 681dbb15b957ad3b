"""From Scrapyd importing the egg to a spider that is ready to crawl."""
