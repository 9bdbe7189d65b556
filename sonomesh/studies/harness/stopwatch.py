"""Runs the command in its arguments, then prints its CPU seconds and peak bytes as a JSON line.

The system counts a parent's memory into its child's peak, so this small process stands between.
"""

import json
import resource
import subprocess
import sys

if __name__ == "__main__" and sys.platform != "win32":
    status = subprocess.run(sys.argv[1:]).returncode
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(json.dumps({"process_s": usage.ru_utime + usage.ru_stime, "peak_bytes": peak_bytes}))
    sys.exit(status)
