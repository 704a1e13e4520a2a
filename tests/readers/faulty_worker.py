"""A real worker that injects a fault chosen by the file's name."""

import os
import re
import time

from localthought.library.readers import worker

read_file = worker.read_file


def read_with_fault(path, context):
    path.with_suffix(".pid").write_text(str(os.getpid()))
    match path.stem:
        case "hang":
            time.sleep(600)
        case "spin":
            # Catastrophic backtracking holds the GIL, as native code may.
            re.match("(a+)+b", "a" * 80)
        case "crash":
            os.abort()
        case "allocate":
            allocation = b"x" * (300 << 20)
            time.sleep(600)
            del allocation
        case "slow":
            for _ in range(30):
                time.sleep(0.1)
                context.report_progress()
        case "noisy":
            os.write(1, b"stray parser output\n")
    return read_file(path, context)


worker.read_file = read_with_fault
worker.main()
