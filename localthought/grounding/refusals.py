"""Recognising a model's own reply that its passages do not hold the answer."""

import re

_SOURCE = r"(?:passages?|documents?|texts?|context|excerpts?|sources?|information)"
_NOT = r"(?:\bnot|n['’]t|\bcannot|\bnever)\s+(?:\w+ly\s+)?"
_SAY = r"(?:mention|say|state|specify)"
_TELL = (
    rf"(?:{_SAY}|contain|hold|include|provide|give|answer|address|discuss|indicate|offer|list|name|identify"
    r"|reveal|describe|cover|explain|tell|have)"
)
_SAID = r"(?:mentioned|stated|specified)"
_TOLD = rf"(?:{_SAID}|provided|given|found|included|addressed|available|determined|answered|listed|named)"
_GIVEN = r"(?:the|these|this|those|your)\s+(?:(?:given|provided|above|available)\s+)?"
_READ = rf"\b{_GIVEN}{_SOURCE}(?:\s+(?:you\s+)?(?:given|gave|provided|shared|above))?"
_FACTS = r"(?:\w+\s+){0,2}(?:information|mention|reference|answer|details?)\b"
_NONE = r"(?:no|not\s+enough|insufficient)"
# Each form speaks of the reading itself. "The lease does not allow pets" is an answer.
_REFUSAL = re.compile(
    "|".join([
        rf"{_READ}\s+(?:do|does|did)\s*{_NOT}{_TELL}\b",
        rf"\b(?:do|does)\s*{_NOT}(?:{_SAY}\b|{_TELL}\s+(?:the|an)\s+answer)",
        rf"{_READ}\s+(?:\w+\s+)?(?:no\s+{_FACTS}|nothing\b|insufficient\b|not\s+enough\b)",
        rf"\b(?:none|neither)\s+of\s+{_READ}\s+(?:\w+\s+)?{_TELL}",
        rf"{_NOT}(?:(?:be\s+)?{_TOLD}\s+(?:anywhere\s+)?)?(?:in|from|by|with|based\s+on)\s+(?:any\s+of\s+)?{_READ}",
        rf"{_NOT}(?:{_SAID}\W*$|possible\s+to\s+(?:determine|answer|say|tell)\b)",
        rf"\bthere(?:\s+is|\s+are|['’]s)\s+{_NONE}\s+{_FACTS}",
        rf"^\W*{_NONE}\s+{_FACTS}(?:\W*$|.*\b(?:is|are)\s+{_TOLD}(?:\W*$|\s+in\s+{_READ}))",
        rf"\bI\s*(?:(?:do|can|could|ca)\s*{_NOT}|cannot\s+|(?:am|['’]m)\s+(?:un|not\s+)able\s+to\s+)"
        rf"(?:know|find|answer|determine|tell|(?:have|see|provide)\s+{_FACTS})\b",
        r"^\W*(?:not\s+provided|unanswerable)\W*$",
        r"\bkeine\s+(?:Informationen|Angaben)\b|\bnicht\s+(?:erwähnt|angegeben)\b",
        r"\baucune\s+(?:information|mention)\b|\bne\s+(?:mentionne|précise)(?:nt)?\s+pas\b",
        r"(?:文[中档章本]|段落|材料|资料).{0,4}(?:没有?|未)(?:提[到及供]|说明|包含|给出|关于)|无法(?:回答|确定)",
    ]),
    re.IGNORECASE,
)  # fmt: skip
_GOES_ON = re.compile(r"\b(?:but|however|although|though|only that|aber|mais)\b|;|但", re.IGNORECASE)
# These go on without answering.
_ASIDE = re.compile(r"^.{0,20}\b(?:sorry|apologi[sz]e),? but\b|(?:;|\bbut) (?:they|it) only\b", re.IGNORECASE)
_HEDGE = re.compile(r"\b(?:explicit|direct|exact|specific)(?:ly)?\b", re.IGNORECASE)


def is_refusal(sentence: str) -> bool:
    """One that goes on with "but" may answer after all, and is checked like any other sentence."""
    return bool(_REFUSAL.search(sentence)) and not _GOES_ON.search(_ASIDE.sub("", sentence))


def is_hedged(refusal: str) -> bool:
    """After "not stated explicitly", a model often goes on to work the answer out."""
    return bool(_HEDGE.search(refusal))
