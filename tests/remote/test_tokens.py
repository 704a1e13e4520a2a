import base64
import inspect
import random
from pathlib import Path

import pytest

from localthought.engine.remote import client
from localthought.engine.vocabulary import Vocabulary
from localthought.engine.weights import Weights

RNG = random.Random(0)
LEASE = (Path(__file__).parents[2] / "examples" / "contracts" / "leeds-lease.md").read_text(encoding="utf-8")
TEXTS = {
    "English": LEASE,
    "uppercase": LEASE.upper(),
    "code": inspect.getsource(client),
    "numbers": " ".join(f"{RNG.uniform(-1e6, 1e6):,.2f}" for _ in range(50)),
    "base64": base64.b64encode(RNG.randbytes(500)).decode(),
    "Chinese": "倉庫的租約於二〇二七年屆滿，轉租須經業主書面同意。",
    "Korean": "창고 임대차 계약은 내년에 만료되며 전대에는 동의가 필요합니다.",
    "Russian": "Договор аренды склада истекает в будущем году, субаренда требует согласия владельца.",
    "German": "Die Untervermietung der Lagerhalle bedarf der schriftlichen Zustimmung des Vermieters.",
    "emoji": "🧪🦜🪐" * 5,
}


@pytest.fixture(scope="module")
def vocabulary(smollm2):
    with Weights(smollm2, metadata_only=True) as weights:
        yield Vocabulary(weights.handle)


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_token_estimate_is_upper_bound_within_factor(vocabulary, text):
    assert 1 <= client.estimate_tokens(text) / len(vocabulary.encode(text)) < 2.5
