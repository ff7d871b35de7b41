"""Create a git and DVC project, or a project in a directory of an existing git repository."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR")
    parser.add_argument(
        "--source", metavar="PATH", help="your event log; the default is MovieLens 100K"
    )


def run_command(options: Namespace) -> None:
    from ncf.project.creation import create_project

    for message in create_project(options.directory, options.source):
        print(message)
    print(f"The project is ready. Next:\n  cd {shlex.quote(str(options.directory))}\n  dvc repro")
