import subprocess
import sys

WORKER = """
import sys
from dualsplat.stdio import detach_pipes
input_pipe, output_pipe = detach_pipes()
print("a library read", repr(sys.stdin.read()))
output_pipe.write(input_pipe.read().upper())
output_pipe.flush()
"""


def test_a_library_reaches_neither_of_a_workers_pipes():
    result = subprocess.run([sys.executable, "-c", WORKER], input=b"message\n", capture_output=True, check=True)
    assert result.stdout == b"MESSAGE\n"
    assert result.stderr.strip() == b"a library read ''"
