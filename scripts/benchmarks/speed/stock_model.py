"""The model protocol on llama-cpp-python's own `Llama` class, one call at a time: the benchmark's peer.

It shares the engine's prompt encoder and sampler, so that only the decoding differs.
"""

from pathlib import Path

import numpy as np

from localthought.engine import Usage
from localthought.engine.cache import get_common_prefix_length
from localthought.engine.chat_template import ChatTemplate, load_template_source
from localthought.engine.prompt_encoder import PromptEncoder
from localthought.engine.scheduler import Request
from localthought.engine.token_model import TokenModel
from localthought.engine.vocabulary import Vocabulary
from localthought.system import hardware, llama_library


class StockModel(TokenModel):
    def __init__(self, path: Path, template: str | None, context_size: int) -> None:
        from llama_cpp import Llama

        llama_library.load_llama()
        threads = hardware.count_usable_cores()
        self.llm = Llama(
            str(path),
            n_ctx=context_size,
            n_gpu_layers=-1,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=True,
            verbose=False,
        )
        vocabulary = Vocabulary(self.llm.model)
        source = load_template_source(template, self.llm.metadata.get("tokenizer.chat_template"), path)
        chat = ChatTemplate(source, vocabulary.bos_text, vocabulary.eos_text)
        super().__init__(PromptEncoder(vocabulary, chat), context_size)

    def close(self) -> None:
        self.llm.close()

    async def run_request(self, request: Request) -> None:
        """`Llama.generate` reuses the prefix that a call shares with the previous call."""
        llm, prompt = self.llm, request.prompt
        request.usage = Usage(
            len(prompt), get_common_prefix_length(llm.input_ids[: llm.n_tokens].tolist(), prompt[:-1])
        )
        next(llm.generate(prompt, temp=0))
        for remaining in reversed(range(request.max_tokens)):
            row = llama_library.load_llama().llama_get_logits_ith(llm.ctx, -1)
            token = request.sample_token(np.ctypeslib.as_array(row, (llm.n_vocab(),)))
            if token is None or not remaining:
                break
            llm.eval([token])
