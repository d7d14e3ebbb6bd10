#!/usr/bin/env python3
"""Set up .venv with uv, and then run a command in it. Any Python from 3.11 starts this script.

python dev.py demo      clean the demo capture
python dev.py test      run the tests, in Blender too; further arguments go to pytest
python dev.py lint      ruff, mypy and import-linter
python dev.py lock      update the lock file from pyproject.toml; --upgrade takes the latest releases
python dev.py ...       any other `dualsplat` command
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
LOCK_FILE = "backend/dualsplat/requirements.lock"  # relative, because uv splits the value of -c at spaces
BACKEND_PYTHON = (ROOT / ".python-version").read_text().strip()
BLENDER_PYTHONS = {"4.5": "3.11", "5.3": "3.13"}
# In file order, so that one worker starts on the Blender tests, which take as long as all the others.
PYTEST_OPTIONS = ("--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder")
LINT_COMMANDS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])


def run_command(*command, cwd=ROOT, **options):
    subprocess.run(command, cwd=cwd, check=True, **options)


def get_executable(environment_name, program):
    return ROOT / environment_name / (f"Scripts/{program}.exe" if os.name == "nt" else f"bin/{program}")


def install_uv():
    """Return the path of the locked uv release, which pip installs into .venv-uv."""
    uv = get_executable(".venv-uv", "uv")
    version = re.search(r"^uv==(\S+)", (ROOT / LOCK_FILE).read_text(), re.MULTILINE)[1]
    if not uv.is_file() or subprocess.check_output([uv, "--version"], text=True).split()[1] != version:
        run_command(sys.executable, "-m", "venv", "--clear", ".venv-uv")
        run_command(get_executable(".venv-uv", "python"), "-m", "pip", "install", "--quiet", f"uv=={version}")
    return uv


def create_environment(uv, name, python_version):
    """Create the environment `name` unless it already exists on `python_version`, and return its Python."""
    python = get_executable(name, "python")
    if not python.is_file() or f" {python_version}." not in subprocess.check_output([python, "-V"], text=True):
        # uv does not search pyenv's inactive versions, and would download a second copy.
        pyenv_root = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
        search_path = [*map(str, pyenv_root.glob(f"versions/{python_version}.*/bin")), *os.get_exec_path()]
        variables = os.environ | {"PATH": os.pathsep.join(search_path)}
        shutil.rmtree(ROOT / name, ignore_errors=True)
        run_command(uv, "venv", "--no-project", "--python", python_version, name, env=variables)
    return python


def main(command="--help", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("dev.py needs Python 3.11 or later.")
    uv = install_uv()
    if command == "lock":
        # Unlike uv.lock, this format records no index URL, so it installs from whichever index is configured.
        options = ["--universal", "--all-extras", "--generate-hashes", "--only-binary=:all:", "--no-annotate"]
        options += [f"--python-version={BACKEND_PYTHON}", "--custom-compile-command=python dev.py lock", "--quiet"]
        run_command(uv, "pip", "compile", "pyproject.toml", "--output-file", LOCK_FILE, *options, *arguments)
        return
    python = create_environment(uv, ".venv", BACKEND_PYTHON)
    # Passed on stdin: uv rebuilds a directory that is named on the command line every time, which needs the network.
    project = b"--editable .[dev]" if command in ("test", "lint") else b"--editable ."
    run_command(uv, "pip", "install", "--python", python, "-c", LOCK_FILE, "-r", "-", input=project)
    if command == "test":
        for blender, python_version in BLENDER_PYTHONS.items():
            try:
                blender_python = create_environment(uv, f".venv-blender-{blender}", python_version)
                run_command(uv, "pip", "install", "--python", blender_python, "--group", f"blender-{blender}")
            except subprocess.CalledProcessError:
                print(f"Blender {blender} could not be installed, so its tests will skip.", file=sys.stderr)
        variables = {"OMP_WAIT_POLICY": "PASSIVE"} | os.environ  # or torch's idle threads spin against the other worker
        run_command(python, "-m", "pytest", *PYTEST_OPTIONS, *arguments, env=variables)
    elif command == "lint":
        for program, *options in LINT_COMMANDS:
            run_command(get_executable(".venv", program), *options)
    else:
        run_command(python, "-m", "dualsplat", command, *arguments, cwd=None)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
