import json
import subprocess
import sys
from pathlib import Path

BENCHMARK = Path(__file__).parents[1] / "benchmarks/gpu.py"


def test_small_benchmark_runs_offline_and_writes_its_results(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    command = [sys.executable, BENCHMARK, "--small", "--skip", "gsplat", "-o", tmp_path / "results.json"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    results = json.loads((tmp_path / "results.json").read_text())
    assert results == [json.loads(line) for line in process.stdout.splitlines()]
    assert results[0]["weights"] == "random"
    (clean,) = (result for result in results if result["check"] == "clean")
    assert clean["subject"].startswith(clean["engine"])
    assert {"look_1", "stage_two"} <= set(clean["stage_seconds"])
    (step,) = (result for result in results if (result["check"], result["subject"]) == ("step", clean["subject"]))
    assert step["ms"] > 0
    assert step["tolerance_fraction"] < 1
