"""Runs a suite of tests in a process of its own, since it starts Simmer."""

import sys
from xml.etree import ElementTree


def run_pytest(shell, launcher, arguments, settings):
    """Returns the process's result, and the reason of each test that was skipped."""
    report = shell.folder / "report.xml"
    command = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--junitxml", report
    result = shell.fork(*launcher, *command, *arguments, **settings)
    cases = list(ElementTree.parse(report).iter("testcase"))
    skips = [
        (case.get("name"), skip.get("message")) for case in cases for skip in case.iter("skipped")
    ]
    assert len(skips) < len(cases), f"every test was skipped: {skips}"
    return result, dict(skips)
