"""An export's requirements.txt installs what serves it, and little else."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest

from ncf.artifacts.publication import open_publication
from ncf.kernels.compiler import _list_cache_directories
from ncf.models import list_builtin_models
from ncf.pipeline.publishing import Candidate
from ncf.pipeline.serving_requirements import list_requirement_lines, write_install_files
from ncf.pipeline.serving_wheel import build_wheel
from ncf.serving.service import ListService
from ncf.serving.storage import read_recommender
from tests.project import ROOT, copy_from_checkout

SAMPLE = ROOT / "tests/serving/format-2-catalog/blend"
HEAVY_LIBRARIES = {"torch", "dvc", "pandas", "duckdb", "scipy", "implicit"}
MAX_INSTALLED_BYTES = 450 * 2**20
NOBODY_ID = 65534
START_TIMEOUT_SECONDS = 240


def list_heavy_libraries(module_names):
    names = {re.match(r"[\w-]+", line)[0] for line in list_requirement_lines(module_names)}
    return names & HEAVY_LIBRARIES


def test_only_models_that_need_heavy_libraries_get_them():
    libraries = {
        name: list_heavy_libraries([module]) for name, module in list_builtin_models().items()
    }
    expected = {"sasrec": {"torch"}, "ease": {"scipy"}, "item_knn": {"scipy"}}
    assert {name: value for name, value in libraries.items() if value} == expected


def test_own_model_gets_its_libraries_and_their_dependencies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    Path("models/mine.py").write_text("from models._tables import read_table")
    Path("models/_tables.py").write_text("def read_table():\n    import pandas")
    assert list_heavy_libraries(["models.mine"]) == {"pandas"}
    assert any(line.startswith("six==") for line in list_requirement_lines(["models.mine"]))


@pytest.mark.slow
def test_wheel_depends_only_on_source_bytes(tmp_path):
    copy_from_checkout(["ncf"], tmp_path)
    (tmp_path / "ncf/template").mkdir()
    (tmp_path / "ncf/template/stage.py").touch()
    os.utime(tmp_path / "ncf/api.py", (1e9, 1e9))
    script = """if True:
        import sys
        from ncf.pipeline import serving_wheel
        assert serving_wheel.__file__.startswith(sys.argv[1])
        sys.stdout.buffer.write(serving_wheel.build_wheel().content)
    """
    content = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=tmp_path)
    assert content == build_wheel().content


def find_interpreter(user_options):
    """Return a Python of this version that the user can run. One under /root may be private."""
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    for path in (Path(sys.executable).resolve(), f"/usr/local/bin/{name}", f"/usr/bin/{name}"):
        with suppress(OSError, subprocess.CalledProcessError):
            subprocess.run([path, "-c", "import venv"], check=True, cwd="/", **user_options)
            return path
    pytest.skip(f"no {name} that an unprivileged user can run")


def publish_sample(export_directory, served_directory):
    shutil.copytree(SAMPLE, export_directory)
    manifest = json.loads((SAMPLE / "model.json").read_text())
    module_names = [f"ncf.models.{model['model']}" for model in [manifest, *manifest["members"]]]
    manifest["install_sha256"] = write_install_files(module_names, export_directory)
    candidate = Candidate(export_directory, json.dumps(manifest).encode(), None)
    with open_publication(served_directory) as publication:
        publication.add_version(candidate.iterate_files())


def copy_kernel_cache(destination):
    """Copy the kernels that this environment has compiled from the current source."""
    for source_path in (ROOT / "ncf").rglob("*.py"):
        directory = _list_cache_directories(source_path)[0]
        if directory.is_dir():
            shutil.copytree(directory, destination / directory.name, dirs_exist_ok=True)


def request_list(server, port, body):
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get("/healthz").is_success:
                    assert client.get("/").is_success
                    return client.post("/v1/recommend", json=body).json()["items"]
            time.sleep(0.2)
    pytest.fail("the server did not become ready")


@pytest.fixture
def public_directory():
    """A directory that every user can enter, which pytest's own are not."""
    with TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)
        subprocess.run(["chmod", "-R", "u+w", name], check=True)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the size is that of Linux wheels")
def test_light_install_serves_with_nothing_writable(public_directory, tmp_path):
    user_options = {}
    if os.geteuid() == 0:
        user_options = {"user": NOBODY_ID, "group": NOBODY_ID, "extra_groups": []}
    venv = public_directory / "venv"
    served = public_directory / "served model"
    publish_sample(tmp_path / "export", served)
    subprocess.run(
        [find_interpreter(user_options), "-m", "venv", "--without-pip", venv], check=True
    )
    pip_command = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install"]
    pip_command += ["--quiet", "--no-deps", "-r", served / "requirements.txt"]
    subprocess.run(pip_command, cwd=tmp_path, check=True)

    [site_packages] = venv.glob("lib/*/site-packages")
    assert not HEAVY_LIBRARIES & {path.name for path in site_packages.iterdir()}
    installed_bytes = sum(path.stat().st_size for path in site_packages.rglob("*"))
    assert installed_bytes <= MAX_INSTALLED_BYTES

    service = ListService(read_recommender(SAMPLE))
    service.warm_up()
    body = {"user": "u1", "k": 3, "where": {"price": {"max": 20}}, "explain": True}
    expected = service.recommend(**body).items
    copy_kernel_cache(public_directory / "kernels")
    subprocess.run(["chmod", "-R", "a+rX,a-w", public_directory], check=True)
    environment = {"HOME": "/nonexistent", "NUMBA_CACHE_DIR": str(public_directory / "kernels")}
    options = {"env": environment, "cwd": public_directory, "text": True, **user_options}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    ncf = venv / "bin/ncf"
    with subprocess.Popen([ncf, "serve", served, "--port", str(port)], **options) as server:
        try:
            assert request_list(server, port, body) == expected
        finally:
            server.terminate()

    command = [ncf, "recommend", "--model", served, "--user", "u1", "--where", "price=..20"]
    assert expected[0]["title"] in subprocess.check_output(command, **options)
    result = subprocess.run([ncf, "init", "new"], capture_output=True, check=False, **options)
    assert "an export's requirements.txt did not install" in result.stderr
