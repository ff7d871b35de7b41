"""A project in a temporary directory, driven through the same commands that a user runs."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from ncf.project.yaml_editing import set_params

ROOT = Path(__file__).parents[1]
TEMPLATE_PATHS = [
    "stages",
    "models",
    "data/sources",
    "dvc.yaml",
    "params.yaml",
    ".dvc/config",
    ".dvc/.gitignore",
    ".dvcignore",
    ".gitignore",
    ".gitattributes",
]
QUICK_PARAMS = {
    "gmf.epochs": 4,
    "mlp.epochs": 4,
    "neumf.epochs": 4,
    "gmf.factors": 8,
    "neumf.factors": 8,
    "gmf.fallback": 0,
    "neumf.fallback": 0,
    "run.mlp": [],
    "run.neumf": [],
    "run.decay_net": [],
    "run.blend": [],
    "run.baselines": ["popularity"],
}
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "DVC_NO_ANALYTICS": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # container images set it, and each stage would compile ncf
    "GIT_AUTHOR_NAME": "Test",
    "GIT_COMMITTER_NAME": "Test",
    "GIT_AUTHOR_EMAIL": "test@example.org",
    "GIT_COMMITTER_EMAIL": "test@example.org",
}
COMMAND_TIMEOUT_SECONDS = 500


def parse_executed_stages(output):
    """Return the stages that `dvc repro` ran, except check-params, which any edit reruns."""
    return set(re.findall(r"Running stage '([^']+)'", output)) - {"check-params"}


def copy_from_checkout(names, destination):
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, destination / name)
        else:
            shutil.copy(ROOT / name, destination / name)


def _restore_sigint_handler():
    """A shell makes its background jobs ignore SIGINT, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@dataclass
class Project:
    root: Path

    @classmethod
    def from_source(cls, root):
        """Create a committed copy of the checkout's pipeline, with its own ncf/."""
        copy_from_checkout(["ncf", "requirements.txt", *TEMPLATE_PATHS], root)
        project = cls(root)
        project.run("git", "init", "--quiet", "--initial-branch=main")
        project.commit()
        return project

    def copy_to(self, root):
        return Project(shutil.copytree(self.root, root))

    def clone_to(self, root):
        self.run("git", "clone", "--quiet", ".", root)
        return Project(root)

    def start(self, *command, **environment):
        """Start `command` in its own process group, with stderr merged into stdout."""
        return subprocess.Popen(
            [str(argument) for argument in command],
            cwd=self.root,
            env=os.environ | ENVIRONMENT | environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
            preexec_fn=_restore_sigint_handler,
        )

    def run(self, *command, fails=False, **environment):
        """Return the output of `command`. Asserts its exit status, and that it has no traceback."""
        process = self.start(*command, **environment)
        output, _ = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)
        assert bool(process.returncode) == fails, output
        assert "Traceback" not in output, output
        return output

    def run_shell(self, script):
        return self.run("bash", "-ec", script)

    def repro(self, *targets, **options):
        return self.run("dvc", "repro", *targets, **options)

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--quiet", "--allow-empty", "--message", "Run")

    def set_params(self, values):
        set_params(values, self.root / "params.yaml")

    def set_params_from_yaml(self, text):
        """Set each value of the blocks in `text`, and keep the blocks' other settings."""
        for block_name, block in YAML(typ="safe").load(text).items():
            self.set_params({f"{block_name}.{key}": value for key, value in block.items()})

    def add_stages(self, text):
        """Insert the YAML `text` among the stages of dvc.yaml."""
        pipeline = self.read("dvc.yaml").decode().replace("  baseline:\n", f"{text}\n  baseline:\n")
        (self.root / "dvc.yaml").write_text(pipeline)

    def append_to_file(self, name, content):
        (self.root / name).write_bytes(self.read(name) + content)

    def read(self, name):
        return (self.root / name).read_bytes()

    def read_json(self, name):
        return json.loads(self.read(name))

    def read_output_hashes(self):
        """Return the hash that dvc.lock records for each output."""
        stages = YAML(typ="safe").load(self.root / "dvc.lock")["stages"].values()
        return {out["path"]: out["md5"] for stage in stages for out in stage["outs"]}
