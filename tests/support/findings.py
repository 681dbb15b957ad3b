"""Reading the `findings` in a command's JSON."""


def codes(result):
    return [finding["check"] for finding in result["findings"]]


def said(result, code):
    """All that is said under this code."""
    found = (finding for finding in result["findings"] if finding["check"] == code)
    return " ".join(f"{finding['cause']} {finding['fix']}" for finding in found)
