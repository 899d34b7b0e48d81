"""A study: its file, and the answers that it asks for."""

from llava_probe.study.loading import PAPER, Source, as_study, load_study
from llava_probe.study.schema import Study

__all__ = ["PAPER", "Source", "Study", "as_study", "load_study"]
