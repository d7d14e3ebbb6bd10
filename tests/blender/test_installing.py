"""Install Backend with the real uv and the real packages. A loopback address stands in for torch's own index."""

import os
import socket
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import bpy
import pytest

from conftest import BACKEND, capture, ops, part, pump
from dualsplat_shared import platforms
from dualsplat_shared.errors import DualSplatError


def evaluate(python, module, expression):
    command = [python, "-I", "-c", f"import {module}; print({expression})"]
    return subprocess.check_output(command, text=True).strip()


@pytest.fixture(autouse=True)
def isolated_install(empty_file, monkeypatch, tmp_path_factory):
    """A computer whose GPU needs the cu126 build, and that cannot reach torch's index or download a Python."""
    data_directory = tmp_path_factory.mktemp("é d")
    for name in ("XDG_DATA_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(name, str(data_directory))
    assert part("backend.environments").get_root().is_relative_to(data_directory)
    base_python = Path(evaluate(BACKEND, "sys", "sys._base_executable"))
    monkeypatch.setenv("PATH", str(base_python.parent), prepend=os.pathsep)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setattr(part("backend.installer"), "select_torch_build", lambda: platforms.TorchBuild("cu126", 3.8))
    part("preferences").current().where = "OWN"
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setattr(platforms, "TORCH_INDEX_URL", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        yield
    part("backend.process").close_all()


@pytest.fixture
def stub_torch_index(tmp_path):
    """The URL of an index whose cu126 build of torch has metadata and no code."""
    directory = tmp_path / "index/cu126/torch"
    directory.mkdir(parents=True)
    with zipfile.ZipFile(directory / "torch-2.14.1+cu126-py3-none-any.whl", "w") as wheel:
        files = {
            "METADATA": "Metadata-Version: 2.1\nName: torch\nVersion: 2.14.1+cu126\nRequires-Dist: sympy\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "RECORD": "",
        }
        for name, content in files.items():
            wheel.writestr(f"torch-2.14.1+cu126.dist-info/{name}", content)
    command = [sys.executable, "-u", "-m", "http.server", "--bind=127.0.0.1", "0"]
    with subprocess.Popen(command, cwd=tmp_path / "index", stdout=subprocess.PIPE, text=True) as server:
        yield f"http://127.0.0.1:{server.stdout.readline().split()[5]}"
        server.kill()


def cancel_at_step(title):
    activities = part("backend.activities")
    ops.install()
    pump(lambda: activities.running[activities.SETUP].title.startswith(title))
    ops.cancel()
    assert pump() == []


def assert_not_installed():
    assert not part("panels.setup").is_ready()
    with pytest.raises(DualSplatError, match="not installed yet"):
        part("backend.process").python()


def test_an_interrupted_install_is_repeated_and_a_clean_follows(project):
    previous_environment = part("preferences").user_folder() / "environment"
    previous_environment.mkdir()
    for title in ("Installing the packages", "Trying a training step"):
        cancel_at_step(title)
        assert_not_installed()
        assert previous_environment.exists()

    ops.install()
    assert pump(seconds=1800) == []
    assert part("panels.setup").is_ready()
    assert "so the default build was installed" in part("preferences").current().found_reason
    assert part("backend.environments").list_inactive() == []
    assert not previous_environment.exists()
    python = part("backend.process").python()
    assert evaluate(python, "sys", "'%d.%d' % sys.version_info[:2]") == platforms.BACKEND_PYTHON
    lock = (part("backend.installer").PAYLOAD / "requirements.lock").read_text()
    packages = evaluate(python, "importlib.metadata as m", "*(f'{d.name}=={d.version}' for d in m.distributions())")
    unlocked = [pin for pin in packages.lower().replace("_", "-").split() if f"\n{pin} " not in lock]
    assert [pin.partition("=")[0] for pin in unlocked] == ["dualsplat"]

    cancel_at_step("Installing the packages")
    assert part("backend.process").python() == python

    ops.import_capture(filepath=str(project / "courtyard"))
    props = capture()
    props.preset, props.side, props.steps, props.splats = "draft", 64, 40, 9000
    for photo in props.photos[4:]:
        photo.use = False
    ops.clean()
    assert pump() == []
    assert len(capture().splat.data.points) > 1000


def test_torch_comes_from_its_own_index_and_a_failed_training_step_is_no_install(stub_torch_index, monkeypatch):
    monkeypatch.setattr(platforms, "TORCH_INDEX_URL", stub_torch_index)
    ops.install()
    assert pump(seconds=1800) == ["The backend does not run: ModuleNotFoundError: No module named 'torch'"]
    assert_not_installed()
    (environment,) = part("backend.environments").list_inactive()
    python = part("backend.process").python_in(environment)
    assert evaluate(python, "importlib.metadata as m", "m.version('torch')") == "2.14.1+cu126"
    assert not list(environment.rglob("nvidia_*"))


def test_an_unreachable_default_index_gives_the_cause(monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", platforms.TORCH_INDEX_URL)
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    ops.install()
    (error,) = pump()
    assert error.startswith("Installing the packages failed: ")
    assert platforms.TORCH_INDEX_URL in error
    assert_not_installed()


def test_a_problem_with_another_engine_does_not_fail_the_check(monkeypatch):
    process = part("backend.process")
    spawn = process.spawn
    script = (
        "import sys, dataclasses, dualsplat.cli; from dualsplat.engine import choice;"
        "selected = dataclasses.replace(choice.choose_engine('cpu'), warning='The GPU crashed.');"
        "choice.choose_engine = lambda *_, **__: selected; sys.exit(dualsplat.cli.main())"
    )
    monkeypatch.setattr(
        process, "spawn", lambda command, **options: spawn([BACKEND, "-c", script, *command[4:]], **options)
    )
    settings = part("preferences").current()
    settings.where = "EXISTING"
    ops.check()
    assert pump() == []
    assert settings.found_engine == "cpu"
    assert "The GPU crashed." in settings.found_reason


def test_an_unsupported_system_is_offered_another_computer_before_any_download(monkeypatch):
    monkeypatch.setattr(platforms, "get_unsupported_reason", lambda: "No wheels.")
    with pytest.raises(RuntimeError, match=r"No wheels\. Choose Another Computer"):
        ops.install()
    assert not part("backend.environments").get_root().exists()

    layout = MagicMock()
    part("panels.setup").draw_setup(layout, SimpleNamespace(region=None, preferences=bpy.context.preferences))
    assert layout.prop_enum.call_args.args[1:] == ("where", "REMOTE")
    layout.operator.assert_not_called()
