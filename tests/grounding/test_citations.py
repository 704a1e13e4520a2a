from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from localthought.grounding.citations import is_refusal_answer, verify_sentences
from localthought.grounding.support import find_unsupported_sentences
from localthought.library.types import Hit

LEEDS = "The rent for the Leeds office is £86,500 a year, paid monthly."
TILBURY = "The rent for the Tilbury warehouse is £312,000 a year, paid quarterly in advance."
TERM = "The term starts on 1 April 2024 and ends on 31 March 2029."
SUBLETTING = "Subletting the warehouse must be approved in writing by\nthe managing agent."
AGENT = "From February, the managing agent is Northgate Property Services."
BAN = "The tenant may not sublet the Leeds office."
NOTICE = "Either side may end the lease early by giving six months' notice."
INTERIOR, ROOF = "The tenant repairs the interior and the racking.", "The landlord repairs the roof."
FIRE, FLOOD = "Fire | £2,500,000 | £5,000", "Flood | £750,000 | £25,000"
GREY = "Notices go to Dr. Grey at No. 5."
PAYER, DEPOSIT = "仓库的租金由承租人支付。", "押金为三十万元，于2024年3月5日付清。"
TEXTS = {
    "leeds.md": f"{LEEDS} {BAN} {NOTICE}",
    "tilbury.md": f"{TERM} {TILBURY}",
    "consent.md": SUBLETTING,
    "agent.txt": AGENT,
    "repairs.md": f"{INTERIOR} {ROOF}",
    "insurance.md": f"Risk | Limit | Excess\n{FIRE}\n{FLOOD}",
    "post.md": f"There is no parking. {GREY}",
    "合同.md": f"会议在周一举行。{PAYER}{DEPOSIT}",
}


def make_hit(index, name, text):
    return Hit(index, Path(name), index + 1, "", "", text, 0.0)


PASSAGES = [make_hit(index, name, text) for index, (name, text) in enumerate(TEXTS.items())]


@pytest.mark.parametrize(
    ("question", "answer", "quotes"),
    [
        ("What is the rent for the Leeds office?", "£86,500", [LEEDS]),
        ("What is the rent for the Leeds office?", "**£86,500**", [LEEDS]),
        ("What is the rent for the Leeds office?", "According to passage 1, it is £86500. [1]", [LEEDS]),
        ("How much is the warehouse?", "The annual rent of the Tilbury warehouse comes to £312k.", [TILBURY]),
        ("Summarise the lease.", TILBURY, [TILBURY]),
        ("Summarise the lease.", "- **Annual Rent:** £312,000, paid quarterly", [TILBURY]),
        ("When does the term end?", "2029-03-31", [TERM]),
        ("When does the term end?", "It ends on March 31st, 2029.", [TERM]),
        ("When does the term start?", "01/04/2024", [TERM]),
        ("How much notice ends the lease?", "6 months", [NOTICE]),
        ("Who approves subletting?", "The managing agent does.", [SUBLETTING]),
        ("Who repairs the roof?", "The landlord", [ROOF]),
        ("Who gets notices?", "Dr. Grey", [GREY]),
        ("What is the excess for flood?", "£25,000", [FLOOD]),
        ("What is the limit for fire?", "£2.5 million", [FIRE]),
        ("Which risk has an excess of £5,000?", "Fire", [FIRE]),
        (
            "Which firm must approve subletting the warehouse?",
            "Northgate Property Services",
            [SUBLETTING, AGENT],
        ),
        (
            "Who must consent?",
            "Subletting the warehouse must be approved by Northgate Property Services, the managing agent.",
            [AGENT, SUBLETTING],
        ),
        ("Compare the rents.", "Rent is £86,500 in Leeds and £312,000 in Tilbury.", [LEEDS, TILBURY]),
        ("May the tenant sublet the Leeds office?", "No", [BAN]),
        ("May the tenant sublet the Leeds office?", "No, the tenant cannot sublet it.", [BAN]),
        ("Is the rent for the Leeds office paid monthly?", "Yes.", [LEEDS]),
        ("How do we leave?", f"6. {BAN}", [BAN]),
        ("Summarise the lease.", "It runs from April 1, 2024 to March 31, 2029.", [TERM]),
        ("Summarise the policy.", "Coverage for flood is limited to £750,000.", [FLOOD]),
        ("谁支付租金？", "租金由承租人支付。", [PAYER]),
        ("押金是多少？", "30万元", [DEPOSIT]),
    ],
)
def test_supported_answer_cites_its_quotes(question, answer, quotes):
    [sentence] = [
        sentence
        for sentence in verify_sentences(question, answer, PASSAGES)
        if sentence.supported is not None
    ]
    assert [citation.quote for citation in sentence.citations] == quotes
    assert sentence.supported


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("What is the rent for the Leeds office?", "£68,500"),
        ("What is the rent for the Leeds office?", "£312,000"),
        ("What is the rent for the Leeds office?", "The rent for the Leeds office is £312,000 a year."),
        ("What is the rent for the Leeds office?", "The rent for the Leeds office is £86,500 a week."),
        ("What is the rent for the Paris office?", "The rent for the Paris office is £86,500 a year."),
        ("Summarise the lease.", "The term starts on 31 March 2029 and ends on 1 April 2024."),
        ("When does the term end?", "1 April 2024"),
        ("When does the term end?", "31 March 2024"),
        ("When does the term end?", "May 31, 2029"),
        ("Who is the managing agent?", "Southgate Property Services"),
        ("Who must approve subletting?", "The tenant must approve subletting."),
        ("Who repairs the interior?", "The landlord"),
        ("Summarise the lease.", "The landlord may not sublet the Leeds office."),
        ("Summarise the lease.", "Napoleon is the managing agent from February."),
        ("Who is the chief executive?", "Dr. Grey"),
        ("What is the excess for flood?", "£750,000"),
        ("What is the excess for flood?", "£5,000"),
        ("May the tenant sublet the Leeds office?", "Yes"),
        ("May the tenant sublet the Leeds office?", "The tenant may sublet the Leeds office."),
        ("Who repairs the roof?", "The landlord does not repair the roof."),
        ("Is the rent for the Leeds office paid monthly?", "No"),
        ("Is the rent for the Leeds office £312,000?", "Yes"),
        ("May we keep a dog?", "No"),
        ("Tell me more.", "The office has a fine view of the canal and a large kitchen."),
        ("谁支付租金？", "租金由出租方支付。"),
        ("押金是多少？", "押金为五十万元。"),
    ],
)
def test_unsupported_answer_has_no_citations(question, answer):
    [sentence] = verify_sentences(question, answer, PASSAGES)
    assert (sentence.supported, sentence.citations) == (False, [])


def test_only_claims_are_verified():
    parts = {
        "# Rents": None,
        "The leases say this:": None,
        f"1. {LEEDS}": True,
        "2. The rent for the Tilbury warehouse is £9 a year.": False,
        "```python\nrent = 5. \nPrint(rent)\n```": None,
        "| Risk | Excess |": None,
        "|---|---|": None,
        "| Flood | £25,000 |": True,
        "| Fire | £25,000 |": False,
        "The passages do not mention a deposit.": None,
        "Shall I go on?": None,
    }
    sentences = verify_sentences("Summarise the documents.", "\n".join(parts), PASSAGES)
    assert {sentence.text: sentence.supported for sentence in sentences} == parts


def test_no_passages_leaves_sentences_unverified():
    assert [
        (sentence.supported, sentence.score)
        for sentence in verify_sentences("Why?", "It rains. It is wet.", [])
    ] == [(None, None)] * 2


def test_citation_has_path_and_page_among_many_passages():
    leases = [
        make_hit(n, f"{n}.pdf", f"The rent for unit {n} is £{7 * n + 5000} a year.") for n in range(1500)
    ]
    correct, incorrect = verify_sentences(
        "List the rents.", "- Unit 1234 pays £13,638.\n- Unit 1233 pays £13,638.", leases
    )
    assert [(citation.path.name, citation.page) for citation in correct.citations] == [("1234.pdf", 1235)]
    assert incorrect.supported is False


@pytest.mark.parametrize(
    ("reply", "is_refusal"),
    [
        ("The passages do not mention a deposit.", True),
        ("The provided text doesn't specify the deposit. It is usually one month's rent.", True),
        ("I'm sorry, but I cannot find the deposit in these documents.", True),
        ("The deposit is not stated in the given passages.", True),
        ("There is no information about a deposit.", True),
        ("文中没有提到这一点。", True),
        ("I'm not able to find the deposit.", True),
        ("The deposit is not mentioned.", True),
        ("The answer is not in the passages.", True),
        ("The given information is insufficient to determine the deposit.", True),
        ("No information about a deposit is provided in the passages.", True),
        ("The passages you provided do not list a deposit; they only cover rents.", True),
        ("Die Passagen enthalten keine Informationen zur Kaution.", True),
        (f"The passages do not mention a deposit. {LEEDS}", True),
        (f"The passages do not explicitly mention a deposit. {LEEDS}", False),
        (f"The passages do not mention a garage. {LEEDS}", False),
        ("No personal information is stored.", False),
        ("A deposit is not provided.", False),
        ("The passages do not state it, but it must be £900.", False),
        ("It is £900. The passages do not say who holds it.", False),
        ("The lease does not require a deposit.", False),
        (BAN, False),
    ],
)
def test_refusal_is_distinguished_from_negative_answer(reply, is_refusal):
    question = "What is the deposit?"
    assert is_refusal_answer(question, verify_sentences(question, reply, PASSAGES)) is is_refusal


def test_partial_answer_is_not_a_refusal():
    question = "What are the security deposit and the rent?"
    assert not is_refusal_answer(
        question, verify_sentences(question, f"There is no mention of a security deposit. {LEEDS}", PASSAGES)
    )


@pytest.mark.parametrize(
    ("source", "correct", "incorrect"),
    [
        ("The roof costs €48,000.", "The roof costs 48,000 euros.", "The roof costs $48,000."),
        ("The unit weighs 11 kg.", "The unit weighs 11 kilograms.", "The unit weighs 11 g."),
        ("Hold the key for 5 seconds.", "Hold the key for five seconds.", "Hold the key for 5 minutes."),
        ("Keep the unit above -5 °C.", "Keep the unit above −5°C.", "Keep the unit above 5 °C."),
        ("The vote is at 7:30 pm.", "The vote is at 7:30 p.m.", "The vote is at 7:30 am."),
        ("The flight lands at 14:20.", "It lands at 14:20.", "The flight lands at 20:14."),
        ("E3 means a blocked fan. E4 is rare.", "E3 means the fan is blocked.", "E4 means a blocked fan."),
        ("Club membership fell by 12%.", "Club membership dropped by 12%.", "Club membership grew by 12%."),
        ("The van sale was rejected.", "The sale of the van was rejected.", "The van sale was approved."),
        ("Clients may extend the term.", "Clients can extend the term.", "Clients must extend the term."),
        ("Acme acquired Boreal in 2021.", "Boreal was acquired by Acme.", "Boreal acquired Acme in 2021."),
        ("Ann married Ben in 2021.", "Ben married Ann in 2021.", "Ann married Ben in 2012."),
        ("The total is $768.", "The total is $768:", "The total is $999:"),
        ("Haustiere sind nicht erlaubt.", "Nein, Haustiere sind nicht erlaubt.", "Haustiere sind erlaubt."),
        ("Die Kaution beträgt 3.000 Euro.", "Die Kaution beträgt 3000 Euro.", "Die Kaution beträgt 3 Euro."),
        ("Die Frist beträgt drei Monate.", "Die Frist: drei Monate.", "Die Frist beträgt sechs Monate."),
        ("Le loyer est de 1 400 euros.", "Le loyer est de 1400 euros.", "Le loyer est de 400 euros."),
        ("Il ne peut pas sous-louer.", "Non, il ne peut pas sous-louer.", "Il peut sous-louer."),
    ],
)  # fmt: skip
def test_one_changed_detail_is_unsupported(source, correct, incorrect):
    verdicts = [
        verify_sentences("Tell me.", answer, [make_hit(0, "a.txt", source)])[0].supported
        for answer in (correct, incorrect)
    ]
    assert verdicts == [True, False]


@pytest.mark.parametrize("text", ["a" * 20_000, "十" * 20_000, "1," * 10_000, "not " * 5000], ids=len)
def test_long_repetitive_text_is_verified(text):
    assert [sentence.supported for sentence in verify_sentences(text, f"x {text} y", PASSAGES)] == [False]


def test_recombined_words_are_unsupported():
    invented = "The managing agent pays the tenant in advance."
    assert find_unsupported_sentences(f"{ROOF} {invented}", "Who?", PASSAGES) == [invented]


PIECES = st.sampled_from(
    [
        *"aB3.,:|-*#?\n 。租十",
        "```",
        " | ",
        "no ",
        "Yes",
        "May ",
        "2024",
        " million",
        "1/2/2003",
        "Rent ",
        " and ",
    ]
)
TEXT = st.lists(PIECES, max_size=25).map("".join) | st.text(max_size=30)


@given(TEXT, TEXT, st.lists(TEXT, max_size=3))
def test_sentences_and_quotes_are_exact_substrings(question, answer, texts):
    passages = [make_hit(index, "a.txt", text) for index, text in enumerate([*texts, answer])]
    sentences = verify_sentences(question, answer, passages)
    assert "".join("".join(part.text for part in sentences).split()) == "".join(answer.split())
    for sentence in sentences:
        assert sentence.text in answer
        assert bool(sentence.citations) == bool(sentence.supported)
        assert 0 <= (sentence.score or 0) <= 1
        assert all(part.quote in passages[part.page - 1].text for part in sentence.citations)
