"""Copy a model's export to the directory that a server reads, atomically, or roll that back."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ncf.core.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="one of export.models; optional with --rollback")
    parser.add_argument("directory", type=Path, help="new, empty, or published to before")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument(
        "--allow-worse",
        action="store_true",
        help="publish even a model that validates worse than a baseline or the published one",
    )
    modes.add_argument("--rollback", action="store_true", help="serve the previous export again")


def run_command(options: Namespace) -> None:
    if options.rollback:
        from ncf.artifacts.rollback import roll_back

        print(*roll_back(options.directory, options.model), sep="\n")
        return
    if not options.model:
        raise UserError("Expected a model and a directory, as in `ncf publish blend /srv/model`.")

    from ncf.core.settings import find_project_root
    from ncf.pipeline.publishing import publish_model

    root = find_project_root()
    if root is None:
        raise UserError(
            f"No ncf project found in {Path.cwd()} or its parents. Run from a project directory."
        )
    print(*publish_model(options.model, options.directory, root, options.allow_worse), sep="\n")
