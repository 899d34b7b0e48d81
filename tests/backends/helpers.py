from contextlib import closing

from PIL import Image

from llava_probe.backends import backend_for
from llava_probe.backends.openai.ledger import Ledger
from llava_probe.engine import Picture, Request, Sampling
from llava_probe.hashing import digest
from llava_probe.study.models import ApiModel

KEY = "sk-proj-0123456789abcdefSECRET"


def model(**keys):
    return ApiModel(**{"api": "openai", "id": "m", "input_price": 2, "output_price": 10} | keys)


def requests(pictures=3, samples=10, **sampling):
    shown = [Picture.of(Image.new("RGB", (16, 20), (shade, 0, 0))) for shade in range(pictures)]
    settings = Sampling(**{"max_new_tokens": 20} | sampling)
    return [
        Request(picture, "Well?", int(digest(picture.digest, sample), 16), settings)
        for picture in shown
        for sample in range(samples)
    ]


def stream(folder, asked=None, **keys):
    with closing(backend_for(model(**keys), folder)) as backend:
        yield from backend.generate(backend.identify({}), asked or requests(), lambda *_: None)


def ask(folder, asked=None, into=None, **keys):
    """Every completion, in the order of its request. `into` keeps those from before an error."""
    completions = [] if into is None else into
    for arrived in stream(folder, asked, **keys):
        completions += arrived
    assert sorted(c.index for c in completions) == list(range(len(asked or requests())))
    return sorted(completions, key=lambda c: c.index)


def in_turn(*replies):
    """A fault that plays these replies, and then lets the server answer."""
    script = iter(replies)
    return lambda *_: next(script, None)


def spent(folder):
    """All that counts against the cap, paid or held."""
    return -Ledger(folder / "api" / "spending", model(spending_cap=0)).room()


def files_with(folder, text):
    return [p for p in folder.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]
