"""The writing systems that spaces do not tokenize, and a word pattern for all scripts."""

import re

from localthought.text.normalize import fold_text

# Ranges for use inside `[...]`. Stored keyword indexes depend on them: do not change them.
# Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED_EXCEPT_HANGUL = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\U00020000-\U000323af"
)
# Korean has spaces but attaches particles to its words, so search must match inside a word.
UNSPACED_CHARACTERS = UNSPACED_EXCEPT_HANGUL + "\uac00-\ud7a3"
UNSPACED_RUN = re.compile(f"[{UNSPACED_CHARACTERS}]+")

# A word, or one character of an unspaced script. The Han numeral 〇 is outside the stored ranges.
WORD = re.compile(rf"[^\W〇{UNSPACED_CHARACTERS}]+|\w")


def is_latin(query: str) -> bool:
    """Whether at least half of the words are in Latin script, the only one that English models read well."""
    words = WORD.findall(fold_text(query))
    return 2 * sum(map(str.isascii, words)) >= len(words)
