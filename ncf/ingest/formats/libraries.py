"""Report a library that a format needs, and that an install for serving an export lacks."""

from importlib import import_module

from ncf.core.errors import UserError


def require_library(module_name: str, subject: str) -> None:
    """Raise UserError unless the module can be imported. `subject` is what it would read."""
    try:
        import_module(module_name)
    except ImportError:
        package = module_name.replace("_", "-")
        raise UserError(
            f"Reading {subject} needs {package}, which is not installed. Run `pip install "
            f"{package}`, or use Parquet, or CSV in UTF-8 with dates such as 2024-01-31."
        ) from None
