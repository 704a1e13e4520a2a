"""`localthought serve`: the web page, the native API and the OpenAI chat API, sharing one Reasoner."""

import shlex
import sys
from importlib.util import find_spec

from localthought.errors import LocalthoughtError

_EXTRA_PACKAGES = "fastapi", "uvicorn"


def require_extra() -> None:
    if not all(map(find_spec, _EXTRA_PACKAGES)):
        # Names the packages, because localthought may be installed from a wheel or a git URL, not an index.
        command = shlex.join([sys.executable, "-m", "pip", "install", *_EXTRA_PACKAGES])
        raise LocalthoughtError(
            f"serve requires the extra localthought[serve]. Install its packages with:\n  {command}"
        )
