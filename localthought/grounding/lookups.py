"""Tells a question for a particular fact from a request to work on the documents.

A search can show that a fact is missing. It cannot show that of a summary, a comparison or a story, whose
wording need have nothing in common with the documents. The two are told apart by grammar, and doubt
counts as a request, which leaves the decision to the model.
"""

import re

from localthought.text.sentences import split_sentences
from localthought.text.terms import TermKind, extract_term_set, tokenize_terms

_ASKING = r"(?:wh(?:o|om|ose|at|ich|en|ere|y|ether)|how)\b"
_AUXILIARY = r"(?:is|are|was|were|do|does|did|has|have|had|can|could|may|must|should|will|would)\b"
_COURTESY = re.compile(r"^\W*(?:please,? |(?:can|could|would|will) you |请(?!问))+", re.IGNORECASE)
_INDIRECT = re.compile(rf"^(?:tell me|do you know|find out|explain) (?={_ASKING})", re.IGNORECASE)
_QUESTION = re.compile(
    rf"^(?:(?:in|on|at|to|by|for|from|with|of) )?{_ASKING}|\b(?:{_ASKING}|{_AUXILIARY}).*\?"
    rf"|\b{_ASKING}\W*$|\bhow (?:many|much)\b|^\w+ of \w|什么|谁|哪|多[少久]|几|何时|吗",
    re.IGNORECASE | re.DOTALL,
)
# A command may hold a question word: "Write a poem about how much it rained."
_COMMAND = re.compile(
    r"(?:write|rewrite|draft|compose|create|make|give|list|compare|translate|explain|imagine|suggest|help)\b"
    r"|.*\b(?:summary|summari[sz]e|overview|gist|tl;?dr|(?:my|our) (?:notes|files|documents)\W*$)",
    re.IGNORECASE,
)
# It names no topic, but how to reply.
_LANGUAGE = re.compile(
    r",? in(?:to)? (?:plain |simple )?(?:English|German|French|Spanish|Italian|Portuguese|Dutch|Polish"
    r"|Russian|Arabic|Hindi|Chinese|Japanese|Korean)(?=[.?!]|$)",
    re.IGNORECASE,
)
# "Was", "is" and "will" are German or Dutch words too.
_NOT_ENGLISH = re.compile(r"\b(?:ist|sind|ich|wir|das|dem|im|eine?|nicht|und|muss|steht|het|een|ik)\b")
_ABOUT_A_NAME = re.compile(r"^(?:tell me about|describe|define|name)\b", re.IGNORECASE)
_DEFINITION = re.compile(r"what (?:is|was) (?:an? )?\w+\W*$", re.IGNORECASE)
_TEXT = r"(?:document|file|text|note|report|paper|letter|e-?mail|contract|article|book|chapter|author)s?\b"
_OPEN_ENDED = re.compile(
    "|".join([
        # It points at the material, and names no topic in it.
        rf"\b(?:this|these|my|our|the|both|two) {_TEXT}(?!.*\b(?:about|regarding) \w)|这|本文|我的",
        r"\b(?:this|these|here)\W*$|\b(?:this|these)(?: \w+)? (?:about|for|means?|says?)\b(?! about)",
        rf"^(?:{_AUXILIARY}|why|how (?!many|much)|what are).*\b(?:this|these)\b",
        # It asks for everything of a kind, or for advice.
        r"^(?:what|who|which) are (?:[\w'’-]+ ){0,4}\w+s\W*$",
        r"^(?:what|which) \w+s (?:are|do)(?: \w+){1,3}\W*$",
        r"^(?:is|are) there any|\b(?:any|every)thing\b|\byou\b|^(?:is|does) it\b",
        r"^(?:\w+ ){0,3}(?:could|would|should|might)\b|^how can\b|^(?:can|may) I (?:get|have)\b",
    ]),
    re.IGNORECASE,
)  # fmt: skip
# What can be asked of any text, and so will not be found in one.
_GENERAL = extract_term_set("""
    summary summarise summarize overview gist outline topic subject theme point idea message purpose meaning
    mean main key important significant interesting unusual conclusion finding takeaway lesson argument tone
    style differ difference compare comparison similar common contradiction cover discuss contain happen
    go know need thing kind sort type next step change version most out good bad strength weakness improve
    better best worse worst well general big involve want miss option
    主要 内容 重点 要点 结论 区别 讲 说
""")


def extract_factoid_terms(request: str) -> set[str]:
    """The words of the fact that is asked for. There are none if this is no question for a fact."""
    request = _LANGUAGE.sub("", request.lower() if request.isupper() else request)
    bidden, is_polite = _COURTESY.subn("", request.strip())
    asked, is_indirect = _INDIRECT.subn("", bidden)
    if _COMMAND.match(asked) or (_NOT_ENGLISH.search(asked) and not re.search(_ASKING, asked.lower())):
        return set()
    opening = _ABOUT_A_NAME.match(asked)
    if opening and extract_term_set(asked[opening.end() :]) == extract_entities(asked):
        return extract_entities(asked)
    parts = split_sentences(asked)
    if (is_polite and not is_indirect) or not parts or not _QUESTION.search(parts[0]):
        return set()
    # What follows a question, such as "Be brief.", is not sought.
    asked = " ".join(filter(_QUESTION.search, parts))
    particular = extract_term_set(asked) - _GENERAL
    if extract_entities(asked) or _DEFINITION.match(asked):
        return particular
    # One common noun, as in "What is the verdict?", leans on the documents for its sense.
    return set() if len(particular) < 2 or _OPEN_ENDED.search(asked) else particular


def extract_entities(request: str) -> set[str]:
    """Its names and dates."""
    found = tokenize_terms(request)
    return {key for key, kind, place in found if place and kind in (TermKind.NAME, TermKind.DATE)}
