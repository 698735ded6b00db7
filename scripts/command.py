"""The command as a process of its own, with its peak memory."""

import re
import subprocess
import sys

# On Linux. A child's own `ru_maxrss` would start from this process's.
_WITH_PEAK = """
import atexit
import runpy
atexit.register(lambda: print(open("/proc/self/status").read()))
runpy.run_module("hf_retrieval_cls", run_name="__main__")
"""


def run_command(*words: object) -> float:
    """Run `retrieval-cls`, and return its peak memory in MB."""
    done = subprocess.run([sys.executable, "-c", _WITH_PEAK, *map(str, words)], check=True, capture_output=True)
    return int(re.findall(rb"VmHWM:\s*(\d+)", done.stdout)[-1]) * 1024 / 1e6
