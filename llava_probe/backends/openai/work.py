"""The answers that one job wants, and what becomes of each reply, however it was sent."""

import base64
import io
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from llava_probe.backends.openai.calls import Call, Dialect, Question, Sent
from llava_probe.backends.openai.costs import dollars, input_tokens
from llava_probe.backends.openai.ledger import Journal, Ledger
from llava_probe.backends.openai.replies import Answer, Reply
from llava_probe.engine import Picture

Answers = dict[str, Answer]  # by slot


class Work:
    def __init__(
        self,
        wanted: dict[str, tuple[Question, int]],
        dialect: Dialect,
        ledger: Ledger,
        folder: Path,
        saw: Callable[[Picture, Image.Image], None],
    ) -> None:
        """`wanted` gives each slot's question and seed. `folder` is this model's own."""
        self.wanted, self.dialect, self.ledger, self.folder = wanted, dialect, ledger, folder
        self.model = dialect.model
        self._paid = Journal(folder / "answers")
        self._saw = saw
        self._data_url = lru_cache(maxsize=32)(self._encode)
        self._longest_input = 0

    def already_paid(self) -> Answers:
        """Answers that reached an earlier job as it stopped, too late to be stored."""
        return self._tick_off({k: v for entry in self._paid.news() for k, v in entry.items()})

    def calls(self) -> deque[Call]:
        """All that is still wanted, picture by picture."""
        tree: dict[Picture | None, dict[Question, list[str]]] = {}
        for slot, (question, _) in self.wanted.items():
            tree.setdefault(question.picture, {}).setdefault(question, []).append(slot)
        size = self.model.samples_per_request
        return deque(
            Call(question, slots[start : start + size])
            for questions in tree.values()
            for question, slots in questions.items()
            for start in range(0, len(slots), size)
        )

    def prepare(self, calls: deque[Call]) -> Sent:
        """Describe the first of `calls`, which is first cut to the size that the server takes."""
        question, slots, size = calls[0].question, calls[0].slots, self.dialect.samples
        if len(slots) > size:
            calls[0], slots = Call(question, slots[size:]), slots[:size]
            calls.appendleft(Call(question, slots))
        # The first slot is the first to be filled, so a top-up has a new seed, far from this one.
        settings = self.dialect.settings(question, len(slots), self.wanted[slots[0]][1])
        tokens_in = max(2 * input_tokens(self.model, question), self._longest_input)
        tokens_out, batch = len(slots) * question.sampling.max_new_tokens, self.model.batch
        most = dollars(self.model, batch, tokens_in, tokens_out)
        return Sent(slots=slots, settings=settings, batch=batch, most=most)

    def body(self, question: Question, sent: Sent) -> dict[str, Any]:
        content: Any = question.prompt
        if question.picture:
            image = {"url": self._data_url(question.picture), "detail": self.model.detail}
            content = [{"type": "image_url", "image_url": image}, {"type": "text", "text": content}]
        return sent["settings"] | {"messages": [{"role": "user", "content": content}]}

    def keep(self, sent: Sent, reply: Reply) -> float:
        """Write down a reply's answers, and return its cost. Safe to call from any thread."""
        if reply.answers:
            self._paid.append(reply.answers)
        if not (usage := reply.usage):
            return sent["most"]
        return dollars(self.model, sent["batch"], usage.prompt_tokens, usage.completion_tokens)

    def learn(self, sent: Sent, reply: Reply) -> Answers:
        """Adapt to a reply, and return those of its answers that were still wanted."""
        if reply.usage:
            self._longest_input = max(self._longest_input, reply.usage.prompt_tokens)
        if reply.overran:
            self.dialect.overran(sent["settings"])
        elif reply.answers:
            self.dialect.returned(len(sent["slots"]), len(reply.answers))
        return self._tick_off(reply.answers)

    def _tick_off(self, answers: Answers) -> Answers:
        return {slot: answer for slot, answer in answers.items() if self.wanted.pop(slot, None)}

    def _encode(self, picture: Picture) -> str:
        image, png = picture.load().convert("RGB"), io.BytesIO()
        self._saw(picture, image)
        image.info = {}  # Only the pixels leave this machine.
        image.save(png, "PNG", compress_level=1)
        return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
