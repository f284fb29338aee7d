"""The labels that a file proposes, before they are compared with the classes and the stored answers."""

from collections import defaultdict
from typing import NamedTuple

from ethotag.host.study.answer_records import Answer

type DescriptionsByReason = defaultdict[str, list[str]]


class Candidate(NamedTuple):
    answer: Answer
    """Its label is the text in the file."""
    description: str
