"""Runs a command, and prints its exit status, wall and CPU seconds, and peak kilobytes.

A child's peak memory starts from its parent's, so the parent must be as small as this one.
The command's output goes to standard error.
"""

import os
import sys
import time

if __name__ == "__main__":
    command, redirect = sys.argv[1:], [(os.POSIX_SPAWN_DUP2, 2, 1)]
    start = time.perf_counter()
    child = os.posix_spawnp(command[0], command, os.environ, file_actions=redirect)
    _, status, usage = os.wait4(child, 0)
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(os.waitstatus_to_exitcode(status), wall, cpu, usage.ru_maxrss)
