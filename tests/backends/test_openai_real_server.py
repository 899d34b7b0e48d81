"""Against a server that we did not write: `transformers serve`, on loopback."""

import json
import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

from llava_probe.backends import backend_for
from llava_probe.engine import Picture, Request, Sampling
from llava_probe.study.models import ApiModel, LocalModel
from tests.runs.helpers import wait_until


def with_one_tile(checkpoint, folder):
    """The same weights, with a processor that does not cut a picture into 17 tiles."""
    folder.mkdir()
    for file in checkpoint.iterdir():
        if file.name == "preprocessor_config.json":
            settings = json.loads(file.read_text()) | {"size": {"longest_edge": 512}}
            (folder / file.name).write_text(json.dumps(settings))
        else:
            (folder / file.name).symlink_to(file.resolve())
    return str(folder)


@contextmanager
def serving(checkpoint):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --device cpu --dtype float32".split()
    command = [Path(sys.executable).with_name("transformers"), "serve", checkpoint, *options]

    def url():
        def listens():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_until(listens)
        return f"http://127.0.0.1:{port}/v1"

    with subprocess.Popen(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}) as process:
        try:
            yield url
        finally:
            process.terminate()


def answers(model, folder, requests):
    with closing(backend_for(model, folder)) as backend:
        batches = backend.generate(backend.identify({}), requests, lambda *_: None)
        return [
            row[1:]
            for row in sorted((c.index, c.text, c.finish_reason) for b in batches for c in b)
        ]


@pytest.mark.weights
def test_transformers_serve_gives_the_local_backends_text(smolvlm, tmp_path):
    image = Image.new("RGB", (400, 500), "white")
    ImageDraw.Draw(image).ellipse((80, 130, 320, 370), "red")
    greedy = Sampling(temperature=0, max_new_tokens=12)
    requests = [
        Request(Picture.of(image), "Describe this picture.", 1, greedy),
        *(Request(None, "Name a colour.", seed, greedy) for seed in (2, 3)),  # It ignores n.
    ]
    checkpoint = with_one_tile(smolvlm, tmp_path / "smolvlm")
    with serving(checkpoint) as url:
        ours = answers(LocalModel(id=checkpoint, device="cpu", dtype="float32"), tmp_path, requests)
        theirs = answers(ApiModel(api="openai", id=checkpoint, base_url=url()), tmp_path, requests)
    assert theirs == ours
    assert "red" in ours[0][0].lower()
