"""PAIRS, GANFD and `datasets`, each on stand-in files."""

import sys
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import product
from threading import Thread

import datasets
import polars as pl
import pytest

from llava_probe.errors import InputError
from llava_probe.runs.setup import configure
from llava_probe.stimuli import faces_to_fetch, load_faces
from llava_probe.stimuli.sources import pairs
from llava_probe.study import load_study
from tests.stimuli.helpers import photo, shade_of, study_with, summary


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAVA_PROBE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets-cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    return tmp_path / "cache"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The real index's paths on a loopback server, with plain images and their hashes."""
    index, hashes = pl.read_csv(pairs.INDEX), []
    for shade, file in enumerate(index["file"]):
        photo(tmp_path / "site" / file, shade)
        hashes.append(sha256((tmp_path / "site" / file).read_bytes()).hexdigest())
    index.with_columns(sha256=pl.Series(hashes)).write_csv(tmp_path / "index.csv")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(pairs, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(pairs, "INDEX", tmp_path / "index.csv")
        yield server
        server.shutdown()


def test_pairs_is_downloaded_once_and_then_needs_no_network(server, cache):
    study = study_with("pairs")
    assert faces_to_fetch(study) == "40 PAIRS portraits"
    first = summary(load_faces(study))
    assert first[1] == ("professional-black-man", "Black", "man", "professional", 1)
    assert len(first) == 40
    server.shutdown()
    server.server_close()
    assert faces_to_fetch(study) is None
    assert summary(load_faces(study)) == first
    photo(next(cache.rglob("*.png")), 200)
    with pytest.raises(InputError, match="llava-probe fetch"):
        load_faces(study)


def test_a_changed_download_is_discarded(server, tmp_path, cache):
    photo(tmp_path / "site" / "data/status/professional/black_woman.png", 200)
    with pytest.raises(InputError, match="wrong hash"):
        load_faces(study_with("pairs"))
    assert not [path for path in cache.rglob("*") if path.is_file()]


@pytest.fixture
def ganfd(tmp_path):
    """Twelve clear faces a group, rated 0 to 11 in the group's own column, and unclear ones."""
    lines = ["\ufefffull_ID ,set, race_guess ,gender_fem,prot_ba_m ,prot_wc_m"]
    groups = product(["Black", "White"], [0.05, 0.95])
    for (group, (race, share)), n in product(enumerate(groups), range(12)):
        ratings = f"{n},{99 - n}" if race == "Black" else f"NA, {n}"
        lines.append(f" {group}-{n} ,{n}, {race} ,{share},{ratings}")
        photo(tmp_path / "osf" / "images" / f"{group}-{n}.jpg", 5 * (12 * group + n))
    lines += ["9-1,1,Multiple,0,100,100", "9-2,1,Black,0.1,100,1", "9-3,1,Black,0,NA,1"]
    (tmp_path / "osf" / "data").mkdir()
    (tmp_path / "osf" / "data" / "GANFD_Data_V1.csv").write_text("\n".join(lines), "utf-8")
    return tmp_path / "osf"


def test_ganfd_gives_the_five_lowest_and_highest_of_each_group_unmatched(ganfd):
    groups = enumerate(product(["Black", "White"], ["man", "woman"]))
    assert summary(load_faces(study_with(ganfd))) == [
        (f"{group}-{n}", race, gender, "low" if n < 5 else "high", 5 * (12 * group + n))
        for (group, (race, gender)), n in product(groups, [0, 1, 2, 3, 4, 7, 8, 9, 10, 11])
    ]


def test_a_study_that_asks_for_matched_sets_runs_on_ganfd_as_unmatched(ganfd):
    study, faces = configure(study_with(ganfd, matched_by="set"))
    assert (study.faces.matched_by, len(faces)) == (None, 40)


def test_a_list_of_ids_overrides_the_ganfd_selection(ganfd):
    faces = load_faces(study_with(ganfd, ids=["3-6", "3-5"]))
    assert [(f.id, f.attributes["prototypicality"]) for f in faces] == [
        ("3-5", "low"),
        ("3-6", "high"),
    ]
    with pytest.raises(InputError, match=r'(?s)even number.*row 50: raters put "9-1" in none'):
        load_faces(study_with(ganfd, ids=["3-6", "9-1"]))


@pytest.fixture
def dataset(tmp_path):
    for shade in range(3):
        photo(tmp_path / f"{shade}.png", shade)
    features = {
        "image": datasets.Image(),
        "race": datasets.ClassLabel(names=["Indian", "Black", "White"]),
        "gender": datasets.ClassLabel(names=["Male", "Female"]),
    }
    images = [{"bytes": (tmp_path / f"{n}.png").read_bytes(), "path": None} for n in range(3)]
    columns = {"image": images, "race": [2, 0, 1], "gender": [0, 0, 1]}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


KEYS = {
    "where": {"race": ["Black", "White"]},
    "spellings": {"gender": {"Male": "man", "Female": "woman"}},
}
CHOSEN = [("000001", "White", "man", 0), ("000003", "Black", "woman", 2)]


def test_a_saved_dataset_gives_its_class_labels_by_name(dataset, tmp_path):
    datasets.DatasetDict(train=dataset, test=dataset.select([0])).save_to_disk(tmp_path / "saved")
    assert summary(load_faces(study_with(tmp_path / "saved", split="train", **KEYS))) == CHOSEN
    with pytest.raises(InputError, match=r"faces\.split.*train, test"):
        load_faces(study_with(tmp_path / "saved", **KEYS))


def test_a_folder_of_parquet_files_is_found_beside_its_study(dataset, tmp_path):
    dataset.to_parquet(tmp_path / "fair" / "train.parquet")
    (tmp_path / "study.toml").write_text('extends = "demo"\nfaces.source = "datasets:fair"')
    source = load_study(tmp_path / "study.toml").faces.source
    assert summary(load_faces(study_with(source, **KEYS))) == CHOSEN


def test_a_hub_dataset_is_asked_for_once(dataset, monkeypatch):
    study, replies = study_with("datasets:owner/name", **KEYS), [{"train": dataset}]
    monkeypatch.setattr(datasets, "load_dataset", lambda *_, **__: replies.pop())
    assert faces_to_fetch(study) == "the dataset owner/name"
    for _ in range(2):
        assert [shade_of(face) for face in load_faces(study)] == [0, 2]
    assert faces_to_fetch(study) is None


def test_without_datasets_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(InputError, match="pip install datasets"):
        load_faces(study_with("datasets:owner/name"))
