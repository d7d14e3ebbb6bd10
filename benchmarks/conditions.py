"""One plain draft of the demo on machines less kind than this one, as whole processes. Linux, on x86.

python benchmarks/conditions.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from dualsplat import DEMO
from speed import timed

AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi,+bmi2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def clean(scratch, *flags, **variables):
    command = "-m", "dualsplat", "clean", DEMO / "capture", "-o", tempfile.mkdtemp(dir=scratch)
    with patch.dict(os.environ, variables, NUMBA_CACHE_DIR=str(scratch / "kernels")):
        return timed(*command, "--plain", "--preset=draft", "--engine=cpu", *flags)[0]


def compiled(scratch):
    return {path: path.stat().st_mtime_ns for path in (scratch / "kernels").rglob("*.nb?")}


def main(scratch):
    print(f"--help: {min(timed('-m', 'dualsplat', '--help')[0] for _ in range(3)):.2f} s")
    first, kernels, usual = clean(scratch), compiled(scratch), clean(scratch)
    print(f"The first run: {first:.1f} s. The second: {usual:.1f} s")
    print(f"Kernels that the second run compiled: {len(compiled(scratch).items() - kernels.items())}")
    clean(scratch, "--steps=10", **AVX2)
    print(f"AVX2 only: {clean(scratch, **AVX2) / usual:.2f} times as long")
    print(f"One thread: {clean(scratch, OMP_NUM_THREADS='1') / usual:.2f}")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            print(f"Another program busy on one core: {clean(scratch) / usual:.2f}")
        finally:
            busy.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
