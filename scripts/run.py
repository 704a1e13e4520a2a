"""Creates or updates the virtual environment, then runs `localthought` with the same arguments."""

import sys

from environment import run_module, set_up

set_up(with_tools=False)
run_module("localthought", *sys.argv[1:])
