import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from nn.digits import download, load_mnist

IMAGES = "train-images-idx3-ubyte.gz"


@pytest.fixture
def server(published, monkeypatch):
    """A loopback mirror at /good/, with broken ones beside it. `asked` lists its requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            _, mirror, name = self.path.split("/")
            data = published[name]
            self.send_response(404 if mirror == "gone" else 200)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write({"cut": data[:10], "wrong": data[::-1]}.get(mirror, data))

        def log_message(self, *args):
            pass

    def use(*mirrors):
        urls = [f"http://127.0.0.1:{server.server_port}/{mirror}/" for mirror in mirrors]
        monkeypatch.setattr(download, "MIRRORS", urls)

    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in published.items()}
    monkeypatch.setattr(download, "SHA256", hashes)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.use = [], use
        use("good")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_nothing_is_fetched_unless_asked(server, tmp_path):
    for path in (None, tmp_path, tmp_path / "new"):
        with pytest.raises(FileNotFoundError, match="download=True"):
            load_mnist(path)
    assert server.asked == [] and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("folder", [None, "new/data"])
def test_a_download_happens_once_with_a_bar(folder, server, tmp_path, check_sets, capsys):
    path = folder and tmp_path / folder
    for asked in (True, True, False):
        check_sets(load_mnist(path, download=asked))
    assert len(server.asked) == 4
    assert f"{IMAGES}: 100%" in capsys.readouterr().err
    home = path or tmp_path / "cache/gradwalk/mnist"
    assert {file.name for file in home.iterdir()} == set(download.SHA256)


@pytest.mark.parametrize(
    ("mirror", "message"), [("gone", "404"), ("cut", "10 bytes"), ("wrong", "checksum")]
)
def test_a_bad_mirror_leaves_nothing_and_yields_to_the_next(
    mirror, message, server, tmp_path, check_sets
):
    server.use(mirror)
    with pytest.raises(OSError, match=f"/{mirror}/{IMAGES}: .*{message}"):
        load_mnist(tmp_path, download=True)
    assert list(tmp_path.iterdir()) == []
    server.use(mirror, "good")
    check_sets(load_mnist(tmp_path, download=True))


def test_an_interrupted_download_leaves_nothing(server, tmp_path, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.tqdm.update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        load_mnist(tmp_path, download=True)
    assert list(tmp_path.iterdir()) == []


def test_a_damaged_file_in_the_cache_is_fetched_again(server, published, save, check_sets):
    save({**published, IMAGES: b"damaged"}, download.cache())
    check_sets(load_mnist(download=True))
    assert server.asked == [f"/good/{IMAGES}"]


def test_a_users_own_file_is_never_replaced(server, save):
    file = save({IMAGES: b"mine"})
    with pytest.raises(FileExistsError, match=IMAGES):
        load_mnist(file.parent, download=True)
    assert file.read_bytes() == b"mine"


@pytest.mark.parametrize(("folder", "fetched"), [("MNIST/raw", 0), ("FashionMNIST/raw", 4)])
def test_only_mnist_itself_spares_a_download(folder, fetched, server, published, save, tmp_path):
    save(published, folder)
    load_mnist(tmp_path, download=True)
    assert len(server.asked) == fetched
