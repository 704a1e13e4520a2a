"""Creates or updates the virtual environment, then runs pytest with the same arguments."""

import sys

from environment import ROOT, run_module, set_up

set_up(with_tools=True)
run_module("pytest", *sys.argv[1:], cwd=ROOT)
