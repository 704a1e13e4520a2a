"""The model protocol, and its implementation on llama.cpp (`engine.loading.load_engine`)."""

from localthought.engine.protocol import Choice, Message, Model, Prompt, Reply, SamplingParams, Usage

__all__ = ["Choice", "Message", "Model", "Prompt", "Reply", "SamplingParams", "Usage"]
