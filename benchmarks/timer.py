"""Time a command from a small process, since a child's peak memory starts at its parent's."""

import json
import os
import sys
import time

result_path, *command = sys.argv[1:]
start_time = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
wall_seconds = time.perf_counter() - start_time
cpu_seconds = usage.ru_utime + usage.ru_stime
with open(result_path, "w") as file:
    json.dump([wall_seconds, cpu_seconds, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status)], file)
