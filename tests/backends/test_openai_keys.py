"""Keys and pictures go only where the user has said. 127.0.0.2 stands for a stranger's server."""

import json
import logging
import re
import sys
import traceback
from itertools import product

import pytest

from llava_probe import load_study
from llava_probe.backends import backend_for
from llava_probe.backends.openai.address import Address
from llava_probe.errors import InputError, StoppedEarly
from llava_probe.study.models import LocalModel
from tests.backends.fake_openai import FakeOpenAI, choice, error
from tests.backends.helpers import KEY, ask, files_with, model, requests


@pytest.fixture
def stranger():
    with FakeOpenAI("127.0.0.2") as fake:
        fake.variable = f"LLAVA_PROBE_KEY_HTTP_127_0_0_2_{fake.server_port}"
        yield fake


@pytest.fixture
def account(monkeypatch):
    for name in ("ORG_ID", "PROJECT_ID", "ADMIN_KEY"):
        monkeypatch.setenv(f"OPENAI_{name}", f"{name}-SECRET")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: gate-SECRET")


def test_the_environments_server_gets_the_environments_key(server, tmp_path, account):
    ask(tmp_path)
    sent = server.headers[-1]
    assert sent["authorization"] == f"Bearer {KEY}"
    assert (sent["openai-organization"], sent["x-gate"]) == ("ORG_ID-SECRET", "gate-SECRET")


def test_a_studys_server_gets_nothing_until_the_user_names_it(server, stranger, tmp_path):
    with pytest.raises(InputError, match=f"{re.escape(stranger.url)}.*{stranger.variable}"):
        ask(tmp_path, base_url=stranger.url)
    assert not stranger.headers
    assert not server.headers


@pytest.mark.parametrize("batch", [False, True])
def test_a_studys_server_gets_only_its_own_key(stranger, tmp_path, monkeypatch, account, batch):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gate: SECRET\nAuthorization: Bearer SECRET")
    monkeypatch.setenv(stranger.variable, "theirs")
    ask(tmp_path, base_url=stranger.url, batch=batch)
    assert {headers["authorization"] for headers in stranger.headers} == {"Bearer theirs"}
    assert "SECRET" not in json.dumps(stranger.headers)


def test_a_server_on_this_machine_gets_no_key_and_no_proxy(server, stranger, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", stranger.url.removesuffix("/v1"))
    ask(tmp_path, base_url=server.url, input_price=None, output_price=None, spending_cap=0)
    assert "SECRET" not in json.dumps(server.headers)
    assert not stranger.headers


@pytest.mark.parametrize(
    ("path", "batch"), [("/chat", False), ("/files", True), ("/content", True)]
)
def test_a_redirect_is_not_followed(server, stranger, tmp_path, path, batch):
    moved = (307, b"", {"Location": f"{stranger.url}/chat/completions"})
    server.route_fault = lambda _, asked: path in asked and moved
    with pytest.raises(InputError, match="redirects"):
        ask(tmp_path, batch=batch)
    assert not stranger.headers


def test_no_two_servers_share_a_variable():
    hosts = [f"a{one}b{other}com" for one, other in product([".", "-", "--", ".a-"], repeat=2)]
    urls = list(map("".join, product(["http://", "https://"], hosts, ["", ":1", ":11"])))
    assert len({Address.of(model(base_url=url)).variable for url in urls}) == len(urls)


@pytest.mark.parametrize("key", [KEY, "a/key+SECRET/of=another\\shape", "SECRET"])
@pytest.mark.parametrize("status", [200, 400, 401, 500])
@pytest.mark.parametrize("batch", [False, True])
def test_a_key_that_an_error_repeats_is_hidden(
    server, tmp_path, monkeypatch, caplog, key, status, batch
):
    caplog.set_level(logging.INFO, "llava_probe")
    monkeypatch.setenv("OPENAI_API_KEY", key)
    server.fault = lambda body: error(status, f"Bad\x1b[2J header: Bearer {key}.")
    with pytest.raises((InputError, StoppedEarly)) as stop:
        ask(tmp_path, requests(pictures=1, samples=1), batch=batch)
    shown = "".join(traceback.format_exception(stop.value)) + caplog.text
    assert not re.search("SECRET|\x1b", shown)
    assert not files_with(tmp_path, "SECRET")


@pytest.mark.parametrize("batch", [False, True])
def test_a_key_that_an_answer_repeats_is_hidden(server, tmp_path, batch):
    server.choice = lambda *_: choice(f"Your key is {KEY}.")
    assert {answer.text for answer in ask(tmp_path, batch=batch)} == {"Your key is [key]."}
    assert not files_with(tmp_path, "SECRET")


def test_a_stand_in_key_does_not_alter_answers(server, tmp_path):
    server.choice = lambda *_: choice("I pick none of these.")
    assert ask(tmp_path, base_url=server.url)[0].text == "I pick none of these."


def test_secrets_in_the_environments_address_are_not_kept(server, tmp_path, monkeypatch):
    url = server.url.replace("//", "//me:SECRET@").replace("/v1", "/token-SECRET-123/v1")
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    backend = backend_for(model(), tmp_path)
    assert backend.identify({})["server"] == server.url.removesuffix("/v1")
    assert "SECRET" not in str(backend.forecast(requests()))
    server.route_fault = lambda _, path: error(404, f"No route for {url}")
    with pytest.raises(InputError) as stop:
        ask(tmp_path)
    assert "SECRET" not in str(stop.value)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("OPENAI_API_KEY", "", "Set the environment variable OPENAI_API_KEY"),
        ("OPENAI_API_KEY", "“SECRET”", "Copy the key again"),
        ("OPENAI_API_KEY", "SECRET\nSECRET", "Copy the key again"),
        ("OPENAI_BASE_URL", "SECRET", "OPENAI_BASE_URL is not an address"),
        ("OPENAI_BASE_URL", "", "OPENAI_BASE_URL is not an address"),
    ],
)
def test_a_bad_variable_is_named_but_not_shown(tmp_path, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=message) as stop:
        ask(tmp_path)
    assert "SECRET" not in str(stop.value)


def test_a_run_does_not_mix_two_servers(server, stranger, tmp_path, monkeypatch):
    pinned = backend_for(model(), tmp_path).identify({})
    monkeypatch.setenv("OPENAI_BASE_URL", stranger.url)
    backend = backend_for(model(), tmp_path)
    with pytest.raises(InputError, match="Set OPENAI_BASE_URL as it was"):
        list(backend.generate(backend.identify(pinned), requests(), lambda *_: None))
    assert not stranger.headers


def test_a_server_that_is_down_is_named_at_once(tmp_path):
    down = FakeOpenAI()
    down.server_close()
    with pytest.raises(InputError, match=f"Cannot reach {down.url}"):
        ask(tmp_path, base_url=down.url)


def test_without_the_sdk_the_mend_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    assert backend_for(model(), tmp_path).forecast(requests())
    with pytest.raises(InputError, match=re.escape('pip install ".[openai]"')):
        ask(tmp_path)


API = 'api = "openai"\ninput_price = 1\noutput_price = 1\n'


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (API + 'api_key = "SECRET"', "Keys come only from the environment"),
        (API + 'api_key_env = "HOME"', 'unknown key "models.1.api_key_env"'),
        (API + 'base_url = "http://me:SECRET@127.0.0.2/v1"', "no user, password or query"),
        (API + 'base_url = "http://127.0.0.1\\\\@127.0.0.2/v1"', "no user, password or query"),
        (API + 'base_url = "http://127.0.0.2/v1?key=SECRET"', "no user, password or query"),
        (API + 'base_url = "http://127.0.0.2/sk-SECRET/v1"', "no user, password or query"),
        (API + 'base_url = "http://127.0.0.2:99999/v1"', "no user, password or query"),
        (API + 'dtype = "float16"', '"dtype" is only for a local model'),
        (API + "spending_cap = inf", "models.1.spending_cap = inf"),
        (API + "spending_capp = 1", 'Did you mean "spending_cap"?'),
        (API + "samples_per_request = 129", "models.1.samples_per_request = 129"),
        ('api = "openai"', "give input_price and output_price"),
        ('api = "open-ai"', "models.1.api = 'open-ai'"),
        ('base_url = "http://127.0.0.1/v1"', 'Add api = "openai"'),
    ],
)
def test_a_fault_in_an_api_model_is_named(tmp_path, keys, message):
    (tmp_path / "s.toml").write_text(f'extends = "demo"\n[[models]]\nid = "m"\n{keys}')
    with pytest.raises(InputError, match=re.escape(message)) as stop:
        load_study(tmp_path / "s.toml")
    assert "SECRET" not in str(stop.value)


def test_no_other_built_in_study_sends_anything(pytestconfig):
    for path in (pytestconfig.rootpath / "configs").glob("*.toml"):
        study = load_study(path)
        models = filter(None, [*study.models, study.coding.judge])
        assert {isinstance(m, LocalModel) for m in models} == {path.stem != "openai"}
