"""Encodes a replay's checks as JUnit XML."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree

from ethotag.firmware_sim.replaying.checks import Check

# The characters that XML 1.0 forbids, even as references.
_INVALID_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def _escape_invalid_xml(text: str) -> str:
    return _INVALID_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def encode_junit(suite_name: str, checks: Sequence[Check], output: str) -> bytes:
    """Return one suite with a test case for each check."""
    failure_count = sum(check.failure is not None for check in checks)
    counts = {"tests": str(len(checks)), "failures": str(failure_count), "errors": "0"}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name=suite_name, skipped="0", time="0")
    for check in checks:
        case = ElementTree.SubElement(suite, "testcase", classname=suite_name, name=check.name, time="0")
        if check.failure is not None:
            message = _escape_invalid_xml(check.failure)
            lines = [line for finding in check.findings for line in (str(finding), finding.command) if line]
            failure = ElementTree.SubElement(case, "failure", message=message, type=check.name)
            failure.text = _escape_invalid_xml("\n".join([check.failure, *lines]))
    ElementTree.SubElement(suite, "system-out").text = output
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))
