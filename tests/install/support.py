"""A user's virtual environment, which knows nothing of the checkout."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import uv

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
UV = uv.find_uv_bin(), "--quiet", "--no-python-downloads"


def attempt(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=900, **options)


def run(*command, **options):
    done = attempt(*command, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Installation:
    def __init__(self, folder, models, bytecode):
        self.folder, self.python = folder, folder / "venv/bin/python"
        self._models = models
        self._environment = {
            **{name: value for name, value in os.environ.items() if name[:6] != "PYTHON"},
            "PYTHONPYCACHEPREFIX": str(bytecode),
            "TENURE_CACHE_DIR": str(folder / "cache"),
            "UV_FIND_LINKS": ",".join(os.environ.get("PIP_FIND_LINKS", "").split()),
        }
        for script in (Path(__file__).with_name("jobs.py"), ROOT / "examples/semantic_search.py"):
            shutil.copy(script, folder)

    def attempt(self, *command):
        return attempt(*command, cwd=self.folder, env=self._environment)

    def run(self, *command):
        return run(*command, cwd=self.folder, env=self._environment)

    def create(self, python):
        self.run(*UV, "venv", "--python", python, "venv")

    def installer(self, *arguments):
        return *UV, "pip", "install", "--python", self.python, *arguments

    def job(self, name):
        return self.python, "jobs.py", name, self._models
