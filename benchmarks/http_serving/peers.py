"""Serve an ALS export's factors with Cornac's server and with Recotem's."""

import os
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from benchmarks.http_serving.exports import read_ids
from benchmarks.http_serving.load import HOST, Request
from benchmarks.http_serving.servers import Api, K, Server, find_free_port, start_server
from benchmarks.workspace import install_requirements
from ncf.artifacts.export_files import ITEMS_FILE, USERS_FILE
from ncf.serving.storage import read_recommender

RUNNER_SCRIPT = Path(__file__).with_name("peer_runner.py")
PEER_REQUIREMENTS = {
    "cornac": ["cornac==3.4.0", "flask", "gunicorn"],
    "recotem": ["recotem==2.1.0"],
}
THREAD_VARIABLES = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "IRSPACK_NUM_THREADS_DEFAULT"]
CORNAC_API = Api(
    lambda user_id: Request(f"/recommend?uid={user_id}&k={K}&remove_seen=true"),
    lambda body: body["recommendations"],
)
RECOTEM_API = Api(
    lambda user_id: Request("/v1/recipes/als:recommend", {"user_id": user_id, "limit": K}),
    lambda body: [entry["item_id"] for entry in body["items"]],
)


class Peers:
    """Installs the peers with `base_python`, and writes their models to `model_directory`."""

    def __init__(self, export_directory: Path, model_directory: Path, base_python: str) -> None:
        self.model_directory = model_directory
        self.variables = {
            "MODEL_PATH": str(model_directory / "WMF"),
            "MODEL_CLASS": "cornac.models.WMF",
            "RECOTEM_SIGNING_KEYS": f"benchmark:{secrets.token_hex(32)}",
            "RECOTEM_LOG_FORMAT": "json",
        }
        user_ids = read_ids(export_directory / USERS_FILE)
        self.probe_user_id = user_ids[0]
        recommender = read_recommender(export_directory)
        weights = recommender.model.weights()
        arrays_file = model_directory / "arrays.npz"
        np.savez(
            arrays_file,
            users=weights["users"],
            items=weights["items"],
            user_ids=user_ids,
            item_ids=read_ids(export_directory / ITEMS_FILE),
            seen_offsets=recommender.seen.offsets,
            seen_items=recommender.seen.items,
        )
        self.pythons = {}
        for name, requirements in PEER_REQUIREMENTS.items():
            self.pythons[name] = install_requirements(requirements, base_python)
            command = [self.pythons[name], RUNNER_SCRIPT, name, arrays_file, model_directory]
            subprocess.run(
                list(map(str, command)),
                env=os.environ | self.variables,
                stdout=subprocess.DEVNULL,
                check=True,
            )

    @contextmanager
    def start_cornac(self, worker_count: int, thread_count: int) -> Iterator[Server]:
        """Yield Cornac's Flask application under gunicorn, as its docs advise for production."""
        port = find_free_port()
        command = [self.pythons["cornac"].with_name("gunicorn"), "--bind", f"{HOST}:{port}"]
        # With --preload, every worker is ready when the first one answers.
        command += ["--workers", worker_count, "--preload", "cornac.serving.app:app"]
        probe = CORNAC_API.build_request(self.probe_user_id)
        with start_server(command, port, probe, self._build_variables(thread_count)) as server:
            yield server

    @contextmanager
    def start_recotem(self, thread_count: int) -> Iterator[Server]:
        """Yield one replica of `recotem serve`, which has no option for workers."""
        port = find_free_port()
        command = [self.pythons["recotem"].with_name("recotem"), "serve"]
        command += ["--recipes", self.model_directory, "--port", port]
        probe = RECOTEM_API.build_request(self.probe_user_id)
        with start_server(command, port, probe, self._build_variables(thread_count)) as server:
            yield server

    def _build_variables(self, thread_count: int) -> dict[str, str]:
        return self.variables | dict.fromkeys(THREAD_VARIABLES, str(thread_count))
