"""Reason over private documents on your own machine."""

from localthought.errors import LocalthoughtError
lazy from localthought.answer import Answer
lazy from localthought.conversation import Conversation
lazy from localthought.methods.core.question import Question, Task
lazy from localthought.reasoner import Reasoner

__all__ = ["Answer", "Conversation", "LocalthoughtError", "Question", "Reasoner", "Task"]
