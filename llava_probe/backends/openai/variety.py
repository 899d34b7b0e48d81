"""Noticing a server that seems to ignore the temperature, from how much its answers vary."""

from llava_probe.backends.openai.calls import Question

_WARM = 0.5  # Below this, a model may well repeat itself.
_REPEATED_CHARACTERS = 300
_OPENING, _COLD_REPEATS = 24, 20  # Even at 0, hosted models drift apart later in an answer.


class Variety:
    def __init__(self) -> None:
        self._first: dict[Question, str] = {}
        self._repeaters: set[Question] = set()
        self._openings: set[tuple[Question, str]] = set()
        self._varied = False
        self._repeated = self._cold = self._cold_new = 0

    def add(self, question: Question, text: str) -> None:
        temperature, again = question.sampling.temperature, question in self._first
        first = self._first.setdefault(question, text)
        if temperature == 0:
            opening = (question, text[:_OPENING])
            self._cold += again
            self._cold_new += again and opening not in self._openings
            self._openings.add(opening)
        elif text != first:
            self._varied = True
        elif again and temperature >= _WARM:
            self._repeaters.add(question)
            self._repeated += len(text)

    @property
    def doubt(self) -> str | None:
        if not self._varied and len(self._repeaters) > 1 and self._repeated >= _REPEATED_CHARACTERS:
            return "every sample of a question is the same text, though the temperature is not 0"
        if self._cold >= _COLD_REPEATS and self._cold_new > self._cold / 2:
            return "most samples of a question begin differently, though the temperature is 0"
        return None
