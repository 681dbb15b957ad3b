"""One module for each noun, imported only when one of its commands runs."""
