"""One module for each noun: its commands' steps, and the data they return. None of them prints."""
