import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from tiny_models import quiet, save_model

from swarmd.models import store
from swarmd.models.pull import pull
from swarmd.schema.errors import Misuse, ModelError

pytestmark = [pytest.mark.models, pytest.mark.usefixtures("empty_store")]

REVISION = "a" * 40


class HubHandler(BaseHTTPRequestHandler):
    """The two endpoints of Hugging Face that a pull uses, for the repository acme/tiny."""

    def do_HEAD(self):
        body, status = b"", 404
        name = self.path.removeprefix(f"/acme/tiny/resolve/{REVISION}/")
        if self.path.partition("?")[0] == "/api/models/acme/tiny":
            siblings = [
                {"rfilename": name, "lfs": {"sha256": sha256(data), "size": 0, "pointerSize": 0}}
                for name, data in self.server.files.items()
            ]
            listing = {"id": "acme/tiny", "sha": REVISION, "siblings": siblings}
            body, status = json.dumps(listing).encode(), 200
        elif name in self.server.files:
            body, status = self.server.in_transit(self.server.files[name]), 200
            self.server.fetched.add(name)
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", REVISION)
        self.send_header("ETag", sha256(body))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def hugging_face(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files, server.fetched, server.in_transit = {}, set(), bytes
        endpoint = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", endpoint)
        monkeypatch.setattr(
            "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE",
            endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        )
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def gguf_bytes(tiny_model):
    return Path(tiny_model.path).read_bytes()


@pytest.mark.parametrize(
    ("source", "quant", "offered", "chosen"),
    [
        ("acme/tiny", None, ["m-Q4_K_M", "m-Q5_K_M", "m-Q8_0", "mmproj-Q5_K_M"], "m-Q5_K_M"),
        ("acme/tiny", None, ["m.f16", "m.q4_k_m", "m.q5_k_m-00001-of-00002"], "m.q4_k_m"),
        ("acme/tiny:best", None, ["m-Q5_K_M", "m-Q8_0", "m-Q6_K"], "m-Q8_0"),
        ("acme/tiny", "f16", ["BF16", "m-F16", "m-Q5_K_M"], "m-F16"),
        ("https://huggingface.co/acme/tiny/blob/main/x/a.gguf", None, ["Q5_K_M", "x/a"], "x/a"),
    ],
)
def test_the_right_gguf_is_downloaded(
    hugging_face, gguf_bytes, capfd, source, quant, offered, chosen
):
    hugging_face.files = {f"{name}.gguf": gguf_bytes for name in offered}
    progress = []
    model = pull(source, quant=quant, report=progress.append)
    assert hugging_face.fetched == {f"{chosen}.gguf"}
    assert Path(model.path).read_bytes() == gguf_bytes
    assert store.find(model.name) == store.find(sha256(gguf_bytes)) == model
    assert (f"downloading {chosen}.gguf", model.size) in {(p.stage, p.total) for p in progress}
    assert capfd.readouterr() == ("", "")


def test_pulling_again_downloads_only_to_repair(hugging_face, gguf_bytes):
    hugging_face.files = {"m.gguf": gguf_bytes}
    model = pull("acme/tiny", report=quiet)
    hugging_face.fetched.clear()
    assert pull("acme/tiny", report=quiet) == model
    assert not hugging_face.fetched

    Path(model.path).write_bytes(gguf_bytes[:-1] + b"?")
    assert pull("acme/tiny", report=quiet) == model
    assert Path(model.path).read_bytes() == gguf_bytes


def test_a_download_damaged_in_transit_is_refused(hugging_face, gguf_bytes):
    hugging_face.files = {"m.gguf": gguf_bytes}
    hugging_face.in_transit = lambda data: data[:-2] + b"\0\0"
    with pytest.raises(ModelError, match="published SHA-256"):
        pull("acme/tiny", report=quiet)
    assert store.stored() == []


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("acme/typo", "no such model"),
        ("acme/tiny/c.gguf", "its GGUFs are: a.gguf, b.gguf"),
        ("acme/tiny", "name one of a.gguf, b.gguf"),
        ("./missing.gguf", "no such file"),
        ("models/missing.gguf", "no such file"),
        ("", "no such file"),
    ],
)
def test_a_wrong_source_is_explained(hugging_face, source, cause):
    hugging_face.files = {"a.gguf": b"a", "b.gguf": b"b"}
    with pytest.raises(ModelError, match=cause):
        pull(source, report=quiet)


def test_another_architecture_is_refused_before_its_weights_download(hugging_face):
    hugging_face.files = {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"big"}
    with pytest.raises(ModelError, match="it is a bert model"):
        pull("acme/tiny", report=quiet)
    assert hugging_face.fetched == {"config.json"}


def test_a_path_is_stored_under_its_last_part(tmp_path, gguf_bytes, monkeypatch):
    (tmp_path / "mine.gguf").write_bytes(gguf_bytes)
    model = pull(str(tmp_path / "mine.gguf"), report=quiet)
    assert (model.name, model.sha256) == ("mine.gguf", sha256(gguf_bytes))
    monkeypatch.chdir(tmp_path)
    assert [store.find("./mine.gguf")] == store.stored() == [model]
    assert store.find("other.gguf") is None
    with pytest.raises(Misuse, match="a GGUF already"):
        pull("mine.gguf", quant="Q4_0", report=quiet)

    (tmp_path / "mine.gguf").write_bytes(gguf_bytes + bytes(32))
    changed = pull("mine.gguf", report=quiet)
    assert store.find("mine.gguf") == changed != model
    assert store.find(model.sha256) == model


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"version https://git-lfs.github.com/spec/v1\n",
        lambda data: data[:2000],
        lambda data: data[:-1000],
        lambda data: data[:-1000] + b"\xff" * 1000,
    ],
    ids=["empty", "not-gguf", "cut-header", "cut-weights", "nan-weights"],
)
def test_a_corrupt_gguf_stores_nothing(tmp_path, empty_store, gguf_bytes, damage):
    (tmp_path / "bad.gguf").write_bytes(damage(gguf_bytes))
    with pytest.raises(ModelError, match="corrupt"):
        pull(str(tmp_path / "bad.gguf"), report=quiet)
    assert not [*empty_store.rglob("*.gguf"), *empty_store.rglob("*.json")]


def test_conversion_gives_the_same_file_from_any_folder(tmp_path):
    save_model(tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    one, two = (pull(str(tmp_path / name), report=quiet) for name in ("one", "two"))
    assert one.sha256 == two.sha256
    assert pull(str(tmp_path / "one"), quant="q4_k_m", report=quiet).size < one.size


@pytest.mark.parametrize(("dtype", "stored_as"), [("bfloat16", "BF16"), ("float32", "F16")])
def test_a_training_base_is_unquantised_and_has_its_own_name(tmp_path, dtype, stored_as):
    from swarmd.models.gguf_file import GgufFile

    save_model(tmp_path / "tiny", dtype=dtype)
    base = pull(f"{tmp_path}/tiny:best", report=quiet)
    assert GgufFile(base.path).tensors["blk.0.ffn_up.weight"].tensor_type.name == stored_as
    assert store.find("tiny:best") == store.find(f"{tmp_path}/tiny:best") == base
    assert store.find("tiny") is store.find(f"{tmp_path}/tiny") is None


def test_cut_safetensors_are_refused(tmp_path):
    save_model(tmp_path / "model")
    weights = tmp_path / "model/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-10])
    with pytest.raises(ModelError, match=r"model\.safetensors is corrupt or cut short"):
        pull(str(tmp_path / "model"), report=quiet)
    assert store.stored() == []
