"""One module for each command: its steps, and the data that it returns. None of them prints."""
