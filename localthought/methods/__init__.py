"""The reasoning methods. Each is an async function that adds nodes to a trace and returns the answer node.

`__all__` is the API for user-defined methods.
"""

from localthought.library.types import Query
from localthought.methods.core.answering import answer
from localthought.methods.core.inquiry import Inquiry
from localthought.methods.registry import METHODS as METHODS
from localthought.methods.registry import find_method as find_method
from localthought.methods.thot.analysis import walk
from localthought.system.concurrency import together
from localthought.trace import Node

__all__ = ["Inquiry", "Node", "Query", "answer", "together", "walk"]
