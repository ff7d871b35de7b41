"""The entry point of the `ncf` command."""

from importlib.metadata import version

from ncf.cli import (
    compare,
    init,
    metrics,
    publish,
    recommend,
    serve,
    similar,
    split,
    table,
    tune,
    upgrade,
    verify,
)
from ncf.cli.parser import CommandParser
from ncf.core.errors import UserError, exit_on_user_error
from ncf.core.process import prepare_process

COMMANDS = [
    init,
    upgrade,
    metrics,
    compare,
    table,
    tune,
    recommend,
    similar,
    publish,
    serve,
    split,
    verify,
]


def main() -> None:
    options = _build_parser().parse_args()
    prepare_process()
    with exit_on_user_error():
        try:
            options.run_command(options)
        except ModuleNotFoundError as error:
            if "+export" not in version("ncf"):  # the label of the wheel in an export
                raise
            raise UserError(
                f"This needs the module {error.name}, which an export's requirements.txt did not "
                "install. To load another export, install its requirements.txt. To read a file, "
                "install that module. For other commands, use an environment with all of ncf."
            ) from None


def _build_parser() -> CommandParser:
    parser = CommandParser(
        prog="ncf", description="Recommender experiments that a team can trust and repeat."
    )
    parser.add_argument("--version", action="version", version=f"ncf {version('ncf')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for command in COMMANDS:
        name = command.__name__.removeprefix("ncf.cli.")
        subparser = subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.accepts_hyphenated_ids = command in (recommend, similar)
        command.add_arguments(subparser)
        subparser.set_defaults(run_command=command.run_command)
    return parser


if __name__ == "__main__":
    main()
