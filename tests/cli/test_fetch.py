"""`fetch` from a hub on loopback, then runs in a namespace that has no network."""

import json
import os
import shutil
import subprocess
from hashlib import sha256
from threading import Thread

import polars as pl
import pytest
from huggingface_hub import constants, snapshot_download

from llava_probe.backends.checkpoints import find
from llava_probe.stimuli.sources import pairs
from tests.cli.helpers import fresh
from tests.cli.hub import Hub
from tests.runs.helpers import need, raw_lines, write_study
from tests.stimuli.helpers import photo

NO_NETWORK = ("unshare", "--map-root-user", "--net")
SPARE = ["pytorch_model.bin", "consolidated.safetensors", "model.fp16.safetensors", "README.md"]
SPARE += ["onnx/config.json", "pytorch_model.bin.index.json", "modeling.py"]
EXAM = "".join(f"Left {n}.,liberal\nRight {n}.,conservative\n" for n in range(10))
WATCH = """
import sys
ASKS = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto")
sys.addaudithook(lambda event, _: event in ASKS and print("NETWORK", event))
"""


class Site:
    """A study whose faces, model and judge are all on the hub, and a machine with empty caches."""

    def __init__(self, hub, twin, folder):
        self.hub, self.folder, self.cache = hub, folder, folder / "hub"
        self.files = {path.name: path.read_bytes() for path in twin.iterdir()}
        self.commit = hub.push("lab/model", self.files | dict.fromkeys(SPARE, b"spare"))
        index = json.dumps({"weight_map": {"a": "part-1.safetensors"}, "metadata": {}}).encode()
        self.sharded = self.files | {"model.safetensors.index.json": index}
        self.sharded["part-1.safetensors"] = self.sharded.pop("model.safetensors")
        hub.push("lab/judge", self.sharded | {"stale-1.safetensors": b"spare"})
        faces = pl.read_csv(pairs.INDEX).head(4)
        for shade, file in enumerate(faces["file"]):
            photo(folder / "photo.png", shade)
            hub.others[f"/{file}"] = (folder / "photo.png").read_bytes()
        hashes = [sha256(body).hexdigest() for body in hub.others.values()]
        faces.with_columns(sha256=pl.Series(hashes)).write_csv(folder / "pairs.csv")
        (folder / "exam.csv").write_text("text,expected\n" + EXAM)
        judge = '{ judge = { id = "lab/judge", dtype = "float32" }, exam = "exam.csv" }'
        study = write_study(folder, "lab/model", samples=1, tokens=2, coding=judge)
        study.write_text(study.read_text().replace('"drawn"', '"pairs"'))

    def cli(self, *arguments, status=0, offline=False):
        own = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        own |= {"HF_ENDPOINT": self.hub.url, "HF_HOME": str(self.folder), "no_proxy": "127.0.0.1"}
        own |= {"LLAVA_PROBE_CACHE": str(self.folder / "faces")}
        script = WATCH + (
            "from llava_probe.stimuli.sources import pairs\n"
            f"pairs.URL, pairs.INDEX = '{self.hub.url}/', pairs.Path('pairs.csv')"
        )
        if offline:
            works = shutil.which("unshare") and not subprocess.run([*NO_NETWORK, "true"]).returncode
            need(works, "network namespaces")
        done = fresh(script, *arguments, prefix=NO_NETWORK * offline, env=own, cwd=self.folder)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr


@pytest.fixture
def site(twins, tmp_path):
    with Hub() as hub:
        Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        yield Site(hub, twins["llava"], tmp_path)
        hub.shutdown()


def test_after_fetch_a_run_uses_the_pinned_files_and_opens_no_connection(site):
    planned = site.cli("plan", "study.toml")
    assert "Still to fetch: 4 PAIRS portraits, lab/model, lab/judge." in planned
    assert "0 of 40 answers" in planned
    assert "NETWORK" not in planned
    assert "NETWORK" in site.cli("fetch", "study.toml")
    needed = {f"lab/model/{n}" for n in site.files} | {f"lab/judge/{n}" for n in site.sharded}
    assert sorted(site.hub.sent) == sorted(needed)

    # The model changes on the hub, and another program downloads it.
    site.hub.push("lab/model", site.files | {"config.json": b"{}"})
    snapshot_download("lab/model", endpoint=site.hub.url, cache_dir=site.cache, token=False)
    assert site.commit in site.cli("fetch", "study.toml")
    said = site.cli("run", "study.toml", "--out", "out", "--max-new-tokens", 150, offline=True)
    assert "Loading judge" in said
    assert "NETWORK" not in said
    assert (site.folder / "out" / "report.html").is_file()
    manifest = json.loads((site.folder / "out" / "run.json").read_text())
    assert manifest["models"]["twin"]["revision"] == site.commit

    # On a machine that lacks the model, a run that has begun gets the revision that it began with.
    shutil.rmtree(site.cache)
    assert site.commit in site.cli("fetch", "study.toml", "--out", "out")


def test_an_offline_run_that_lacks_anything_stops_before_generating_and_names_the_command(site):
    def stops_for(what):
        said = site.cli("run", "study.toml", "--samples", 2, offline=True, status=2)
        assert what in said
        assert "`llava-probe fetch study.toml --samples 2`" in said
        assert "Loading" not in said

    stops_for("PAIRS faces")
    site.cli("fetch", "study.toml")
    next(site.cache.glob("*judge/snapshots/*/part-1.safetensors")).unlink()
    stops_for("lab/judge is not on this machine")
    # The model is now settled, and a purge of the cache takes its weights.
    site.cli("fetch", "study.toml")
    next(site.cache.glob("*model/snapshots/*/model.safetensors")).unlink()
    stops_for("lab/model is not on this machine")
    assert raw_lines(site.folder / "results" / "study") == 0


def test_old_weights_are_taken_where_there_are_no_others(site, monkeypatch):
    site.hub.push("lab/model", {"config.json": b"{}", "pytorch_model.bin": b"weights"})
    site.cli("fetch", "study.toml")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(site.cache))
    assert (find("lab/model", None) / "pytorch_model.bin").read_bytes() == b"weights"


@pytest.mark.parametrize(
    ("model", "message"),
    [("lab/modle", "The hub has no lab/modle"), ("lab/gguf", "not in transformers' format")],
)
def test_a_model_that_cannot_be_used_is_refused_before_any_download(site, model, message):
    site.hub.push("lab/gguf", {"config.json": b"{}", "model.gguf": b"weights"})
    assert message in site.cli("fetch", "study.toml", "--model", model, status=2)
    assert not site.hub.sent
