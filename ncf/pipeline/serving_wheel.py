"""Build the wheel of ncf that an export carries. Equal source files give equal bytes.

Its version has a local label with their digest. Public indexes reject such versions, so no package
from one can satisfy the export's requirement.
"""

import base64
import hashlib
import io
from collections.abc import Mapping
from importlib.metadata import distribution
from typing import NamedTuple
from zipfile import ZipFile, ZipInfo

from ncf.core.import_graph import LIBRARY_ROOT
from ncf.pipeline.fingerprints import DIGEST_LENGTH, get_installed_version

PACKAGED_SUFFIXES = (".py", ".html", ".css", ".js", ".json")
WHEEL_TAG = "py3-none-any"
UNIX_SYSTEM = 3  # ZipInfo's default depends on the platform
REGULAR_FILE_MODE = 0o100644


class Wheel(NamedTuple):
    version: str
    content: bytes

    @property
    def file_name(self) -> str:
        return f"ncf-{self.version}-{WHEEL_TAG}.whl"


def list_wheel_files() -> list[str]:
    """Return the package's files by relative path, the same in a checkout and when installed."""
    names = [
        path.relative_to(LIBRARY_ROOT).as_posix()
        for path in (LIBRARY_ROOT / "ncf").rglob("[!.]*")
        if path.suffix in PACKAGED_SUFFIXES
    ]
    return sorted(name for name in names if not name.startswith("ncf/template/"))


def build_wheel() -> Wheel:
    """Return a wheel of the running ncf. It declares no dependencies, and lacks the template."""
    files = {name: (LIBRARY_ROOT / name).read_bytes() for name in list_wheel_files()}
    digest = hashlib.sha256(_format_record(files).encode()).hexdigest()[:DIGEST_LENGTH]
    version = f"{get_installed_version('ncf')}+export{digest}"
    metadata_directory = f"ncf-{version}.dist-info"
    metadata_files = {
        "METADATA": f"Metadata-Version: 2.1\nName: ncf\nVersion: {version}\n",
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: ncf\nRoot-Is-Purelib: true\nTag: {WHEEL_TAG}\n",
        "entry_points.txt": "[console_scripts]\nncf = ncf.__main__:main\n",
        "licenses/LICENSE": distribution("ncf").read_text("licenses/LICENSE") or "",
    }
    files |= {
        f"{metadata_directory}/{name}": text.encode() for name, text in metadata_files.items()
    }
    record_name = f"{metadata_directory}/RECORD"
    files[record_name] = f"{_format_record(files)}{record_name},,\n".encode()
    return Wheel(version, _build_archive(files))


def _format_record(files: Mapping[str, bytes]) -> str:
    """Return a line of the wheel's RECORD for each of `files`."""
    lines = []
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        lines.append(f"{name},sha256={digest},{len(content)}\n")
    return "".join(lines)


def _build_archive(files: Mapping[str, bytes]) -> bytes:
    """Return a zip archive without compression, whose bytes would depend on the build of zlib."""
    buffer = io.BytesIO()
    with ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            entry = ZipInfo(name)  # dated 1980-01-01
            entry.create_system = UNIX_SYSTEM
            entry.external_attr = REGULAR_FILE_MODE << 16
            archive.writestr(entry, content)
    return buffer.getvalue()
