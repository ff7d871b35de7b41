"""Serve an export over HTTP, and reload it when it changes."""

import gc
import logging
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ncf.cli.parser import parse_positive_int
from ncf.core.errors import UserError

if TYPE_CHECKING:
    from ncf.serving.http.reloader import LoadedModel

MAX_PORT = 65_535
STARTUP_GC_THRESHOLD = 2_000_000  # more objects than the imports allocate


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIRECTORY", help="an export directory")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the default is 127.0.0.1; any but a loopback address needs NCF_API_KEY or --no-auth",
    )
    parser.add_argument(
        "--port", type=_parse_port, default=8000, help="the default is 8000; 0 picks a free port"
    )
    parser.add_argument(
        "--workers", type=parse_positive_int, default=1, help="processes; the default is 1"
    )
    parser.add_argument(
        "--no-auth", action="store_true", help="serve other machines without an API key"
    )
    parser.add_argument(
        "--catalog",
        action="append",
        type=Path,
        metavar="FILE",
        help="a table of new items and changed attributes, reloaded on change; may be repeated",
    )
    parser.add_argument(
        "--trust-code", action="store_true", help="run the Python files that the export contains"
    )


def run_command(options: Namespace) -> None:
    if not hasattr(os, "fork"):
        raise UserError("`ncf serve` needs fork, which Windows lacks. Run it in WSL or in Docker.")
    gc.set_threshold(STARTUP_GC_THRESHOLD)
    from ncf.serving.http.access import API_KEY_VARIABLE, build_access_policy
    from ncf.serving.http.listener import Listener

    with closing(Listener(options.host, options.port)) as listener:
        api_key = os.environ.get(API_KEY_VARIABLE)
        policy = build_access_policy(options.host, listener.address, api_key, options.no_auth)
        listener.bind()

        from ncf.serving.http.reloader import ModelSource
        from ncf.serving.http.supervisor import Supervisor

        _configure_logging()
        catalog_paths = options.catalog or []
        source = ModelSource(
            partial(load_model, options.directory, catalog_paths, options.trust_code),
            partial(get_source_stamp, options.directory, catalog_paths),
        )
        Supervisor(source, listener, policy, options.workers).run()


def load_model(
    directory: Path, catalog_paths: Sequence[Path] = (), trust_code: bool = False
) -> "LoadedModel":
    from ncf.serving.http.reloader import LoadedModel
    from ncf.serving.service import ListService
    from ncf.serving.storage import read_recommender

    if not directory.is_dir():
        raise UserError(
            f"{directory} is not a directory. Give an export, such as the one that "
            "`ncf publish MODEL DIRECTORY` writes."
        )
    recommender = read_recommender(directory, trust_code=trust_code)
    warnings = recommender.get_load_warnings()
    for path in catalog_paths:
        try:
            from ncf.pipeline.model_selection import apply_catalog_file

            recommender, catalog_warnings = apply_catalog_file(recommender, path)
        except ModuleNotFoundError as error:
            raise UserError(
                f"--catalog needs {error.name}, which an export's requirements.txt leaves out. "
                "Run `pip install duckdb charset-normalizer python-calamine`."
            ) from None
        warnings += catalog_warnings
    return LoadedModel(ListService(recommender), warnings)


def get_source_stamp(directory: Path, catalog_paths: Sequence[Path]) -> tuple[int, ...]:
    """Return a value that changes when the export or a catalog file does."""
    from ncf.artifacts.export_files import get_change_stamp

    stamp = get_change_stamp(directory)
    for path in catalog_paths:
        with suppress(OSError):  # a missing file shortens the stamp
            status = path.stat()
            stamp += (status.st_ino, status.st_size, status.st_ctime_ns)
    return stamp


def _configure_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("ncf").setLevel(logging.INFO)


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > MAX_PORT:
        raise ArgumentTypeError(f"expected a whole number from 0 to {MAX_PORT}, got {text!r}")
    return int(text)
