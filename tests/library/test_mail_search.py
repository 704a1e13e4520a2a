"""Search in mail, with the real embedder and reranker."""

from dataclasses import replace

import pytest

from localthought.library import Query
from localthought.pipeline.resources import open_library
from localthought.progress import Reporter
from tests.library.mail_support import ORLA, PAVO, UNA, format_mbox, format_message
from tests.library.support import write_files

WILL, LI = "Will Farrow <wf@example.org>", "李明 <li@example.org>"
PROPOSAL = "I propose moving the wheel to the Harbour Street annex."
REPAIR_STATES = [
    "quoted at 400 euros",
    "booked for Friday",
    "waiting for a relay",
    "half done",
    "delayed",
    "still open",
]
OUTCOME = "Forget it. The supplier takes the old unit and delivers a replacement."
SHELF_REPORT = "".join(
    f"Shelf {number} was inspected. Its props are level, and the wash is intact.\n\n" for number in range(30)
)
MAILBOX = [
    format_message(
        UNA,
        "2031-02-03",
        "Shelf report",
        f"{SHELF_REPORT}I recommend a platinum thermocouple.",
        To="Isbet Maro <im@example.org>",
    ),
    format_message(PAVO, "2031-02-04", "Re: Shelf report", "The thermocouple cupboard is unlocked."),
    # Out of date order, as in an export of several folders.
    format_message(PAVO, "2031-03-23", "Re: Kiln repair", OUTCOME),
    *(
        format_message(
            UNA, f"2031-03-1{day}", "Re: " * bool(day) + "Kiln repair", f"The kiln repair is {state}."
        )
        for day, state in enumerate(REPAIR_STATES)
    ),
    format_message(ORLA, "2031-07-03", "Clay", "Forty bags arrived."),
    format_message(ORLA, "2031-07-31T23:30-05:00", "Keys", "The spare one is missing."),
    format_message(ORLA, "2031-09-01", "Aprons", "They are washed."),
    *(
        format_message(
            PAVO,
            f"2031-08-1{day}",
            f"Re: Topic {day}",
            f"On {day + 3} July 2031, Orla Venn wrote:\n> Item {day} is open.\n\nIt is closed.",
        )
        for day in range(5)
    ),
    format_message(WILL, "2031-10-01", "Lunch", "I will bring soup, and Una will bring bread."),
    format_message(LI, "2031-10-02", "釉料", "新的釉料已经到了。"),
    format_message(UNA, "2031-01-05", "Exhibition", "The July 2031 exhibition is in the town hall."),
    format_message(UNA, "2030-05-01", "Question", "Who has the glaze sieve?", Message_ID="<a@x>"),
    format_message(WILL, "2030-05-02", "Question", "Is parking free?", Message_ID="<b@x>"),
    format_message(PAVO, "2030-05-03", "Re: Question", "I took it home.", In_Reply_To="<a@x>"),
]
FILES = {
    "list.txt": format_mbox(MAILBOX),
    "single/0.eml": format_message(
        ORLA, "2031-04-01", "Wheel", f"The lease ends in June.\n{PROPOSAL}\nIt has a loading door."
    ),
    **{
        f"single/{day}.eml": format_message(
            PAVO, f"2031-04-0{day}", subject, f"Moving the wheel is fine.\n\n> {PROPOSAL}"
        )
        for day, subject in enumerate(["Re: Wheel", "Re: Wheel", "Costs (was: Wheel)"], 2)
    },
    "accounts.md": "# Accounts\n\nThe studio's revenue in 2031 was 48,000 euros.",
}


@pytest.fixture(scope="module")
def search(shared_settings, tmp_path_factory):
    with open_library(replace(shared_settings, library="mail_search"), Reporter(), create=True) as library:
        library.index([write_files(tmp_path_factory.mktemp("mail"), FILES)])
        yield lambda text, top_k=4, within=(): library.search([Query(text)], top_k, within)[0]


def test_later_passage_of_a_message_has_its_headers(search):
    hit = search("Who recommended a platinum thermocouple?")[0]
    assert hit.text.endswith("platinum thermocouple.")
    assert (hit.sender, hit.date, hit.subject) == (UNA, "2031-02-03T00:00:00+00:00", "Shelf report")


@pytest.mark.parametrize("text", ["Isbet Maro", "im@example.org"])
def test_recipients_are_searchable(search, text):
    assert search(text)[0].subject == "Shelf report"


def test_original_replaces_its_quotations_in_other_files(search):
    hits = search("Who proposed moving the wheel to the annex?", top_k=8)
    assert [hit.sender for hit in hits if PROPOSAL in hit.text] == [hits[0].sender] == [ORLA]


def test_quotation_is_returned_once_if_the_original_is_out_of_scope(search):
    hits = search("Who proposed moving the wheel to the annex?", within=["2.eml", "3.eml", "4.eml"])
    assert [(hit.sender, hit.heading) for hit in hits if PROPOSAL in hit.text] == [(None, "Quoted text")]
    assert {hit.path.name for hit in hits} <= {"2.eml", "3.eml", "4.eml"}


@pytest.mark.parametrize("top_k", [2, 4, 8])
@pytest.mark.parametrize(
    "text", ["What is the latest message about the kiln repair?", "How did the kiln repair end?"]
)
def test_last_message_of_the_thread_is_a_hit(search, text, top_k):
    hits = search(text, top_k)
    assert OUTCOME in [hit.text for hit in hits]
    assert len({hit.id for hit in hits}) == top_k


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("What is the latest message about the kiln repair?", OUTCOME),
        ("What is Una's most recent message about the kiln repair?", "The kiln repair is still open."),
        ("What is the earliest message about the kiln repair?", "The kiln repair is quoted at 400 euros."),
        ("Show the newest message from Orla Venn", "They are washed."),
    ],
)
def test_order_in_time_selects_the_first_hit(search, text, expected_text):
    assert search(text)[0].text == expected_text


def test_newest_message_of_a_sender_is_a_hit_without_a_topic(search):
    assert "Aprons" in [hit.subject for hit in search("What did Orla Venn write last?", 3)]


@pytest.mark.parametrize("top_k", [1, 2, 3, 50])
@pytest.mark.parametrize(
    "text", ["latest from Pavo in August", "first kiln message", "Una in 1999", "revenue"]
)
def test_hits_are_distinct_and_within_top_k(search, text, top_k):
    hit_ids = [hit.id for hit in search(text, top_k)]
    assert 0 < len(hit_ids) == len(set(hit_ids)) <= top_k


def test_threads_with_one_subject_are_separated_by_message_id(search):
    assert [hit.text for hit in search("Who has the glaze sieve?", 2)] == [
        "Who has the glaze sieve?",
        "I took it home.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "What did Orla Venn write in July 2031?",
        "what did orla write in 07/2031",
        "Messages from orla@example.org between 1 Jul 2031 and 2031-08-15",
        "What did Venn say in July?",
    ],
)
def test_sender_and_period_select_messages(search, text):
    assert {hit.subject for hit in search(text)[:2]} == {"Clay", "Keys"}


@pytest.mark.parametrize(
    ("text", "expected_subject"),
    [
        ("What was sent on September 1st, 2031?", "Aprons"),
        ("What did Will write in 2031?", "Lunch"),
        ("李明写了什么？", "釉料"),
        ("Where is the July 2031 exhibition?", "Exhibition"),
        ("What was the revenue in 2031?", None),
    ],
)
def test_selection_favours_messages_and_excludes_nothing(search, text, expected_subject):
    assert search(text)[0].subject == expected_subject


def test_common_word_in_a_name_selects_no_sender(search):
    assert WILL not in [hit.sender for hit in search("When will the kiln repair be done?")]
