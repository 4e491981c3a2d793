"""Joyride's command line on a simulated GPU: python -m tests.simulated_gpu train pong --device cuda

Only this process sees the GPU. Actors and replay shards are the real ones, on the CPU.
"""

import json
import runpy
import sys

from tests.simulated_gpu.simulation import simulated_gpu

if __name__ == "__main__":
    with simulated_gpu() as gpu:
        try:
            runpy.run_module("joyride", run_name="__main__")
        except SystemExit as stop:  # held back, so that the simulation makes its last checks
            code = stop.code
        else:
            code = 0
    print(f"simulated GPU: {json.dumps(gpu.counts.totals())}", file=sys.stderr)
    sys.exit(code)
