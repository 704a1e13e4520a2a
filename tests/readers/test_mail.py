import gzip
import random

import pytest

from localthought.library.types import DocumentKind, DocumentRecord
from tests.library.mail_support import ORLA, PAVO, format_mbox, format_message
from tests.readers import samples
from tests.readers.samples import make_mail


def test_attachments_become_separate_documents(read_passages):
    lease = samples.make_pdf(["The first page."], ["The deposit is 4,200."])
    message = make_mail(
        "Lease für Dock 4", "See attached.", lease_pdf=lease, notes_txt="Größe".encode("cp1252")
    )
    body, _, deposit, notes = read_passages("a.eml", bytes(message))
    assert body.text == "See attached."
    assert (deposit.document, deposit.page, deposit.heading) == (1, 2, "Attachment: lease.pdf")
    assert (notes.document, notes.title, notes.page) == (2, "Lease für Dock 4", None)
    assert notes.text.endswith("Größe")


def test_html_alternative_is_preferred(read_text):
    message = make_mail("Rents", "Dock 900")
    message.add_alternative("<table><tr><td>Site<td>Rent<tr><td>Dock<td>900</table>", subtype="html")
    assert read_text("a.eml", bytes(message)) == "Site | Rent\nDock | 900"


def test_plain_body_is_used_when_html_has_no_text(read_text):
    message = make_mail("Offer", "Rent is 900.")
    message.add_alternative('<img src="cid:offer">', subtype="html")
    assert read_text("a.eml", bytes(message)).endswith("Rent is 900.")


def test_unreadable_attachment_yields_warning(parse_file):
    encrypted_pdf = samples.make_pdf(["Secret"], encrypt="key")
    result = parse_file(
        "a.eml", bytes(make_mail("Hi", "Body.", pay_pdf=encrypted_pdf, all_zip=b"PK", ok_txt=b"Fine."))
    )
    assert [document.blocks[-1] for document in result.documents] == ["Body.", "Fine."]
    assert result.warnings[0].startswith("attachment pay.pdf needs a password")
    assert result.warnings[1].startswith("attachment all.zip is in an unsupported format")


def test_forwarded_mail_is_read_to_max_attachment_depth(parse_file):
    message = make_mail("Level 7", "Deepest.")
    for level in reversed(range(7)):
        message = make_mail(f"Level {level}", "Forwarding.", fwd_eml=message)
    result = parse_file("a.eml", bytes(message))
    assert [document.title for document in result.documents] == [f"Level {level}" for level in range(6)]
    assert "nested deeper than the limit of 5" in result.warnings[0]


def test_scanned_attachment_sets_used_ocr(parse_file, empty_tessdata):
    result = parse_file(
        "a.eml",
        bytes(make_mail("Scan", "Body.", scan_pdf=samples.make_pdf(samples.make_text_image(["Hello"])))),
    )
    assert result.used_ocr
    assert "attachment scan.pdf needs OCR for page 1" in result.warnings[0]


def test_malformed_headers_and_unknown_charset_are_tolerated(parse_file):
    content_type = "text/plain; charset=x-none; format=flowed"
    raw = f"From: <<a@\nDate: never\nSubject: Größe\nContent-Type: {content_type}\n\nGrüße aus \nKöln"
    [document] = parse_file("a.eml", raw.encode("cp1252")).documents
    assert (document.record.author, document.record.date, document.title) == ("<<a@", None, "Größe")
    assert document.blocks == ["Grüße aus Köln"]


def test_encrypted_mail_is_skipped(parse_file):
    assert "encrypted" in parse_file("a.eml", "Content-Type: application/pkcs7-mime\n\nAAAA").skip_reason


def test_mailbox_yields_one_document_per_message(parse_file):
    messages = [make_mail("One", "Text.\n\nFrom here on, more."), make_mail("Two", "Text.")]
    mailbox = b"\n".join(
        b"From a@example.org Mon Jan  1 10:00:00 2024\n" + bytes(message) for message in messages
    )
    assert [document.title for document in parse_file("a.mbox", mailbox).documents] == ["One", "Two"]


def test_outlook_message_includes_attachments(read_passages):
    message = samples.make_outlook_message(
        "Rent roll", "Figures attached.", "roll.csv", b"Site,Rent\nDock,900"
    )
    body, roll = read_passages("a.msg", message)
    assert body.text == "Figures attached."
    assert (roll.title, roll.text) == ("Rent roll", "Attachment: roll.csv\n\nSite | Rent\nDock | 900")


PROPOSAL = "I propose moving the kiln."
TWO_MESSAGES = format_mbox(
    [
        format_message(ORLA, "2031-03-03", "Kiln", "One.\n>From here."),
        format_message(PAVO, "2031-03-04", "Van", "Two."),
    ]
)


@pytest.fixture
def read_reply(parse_file):
    """A function that returns the author, date and text of each document in a reply by PAVO."""

    def read_reply(body, content_type="text/plain"):
        message = format_message(
            PAVO, "2031-03-04", "Re: Kiln", body, Content_Type=f"{content_type}; charset=utf-8"
        )
        documents = parse_file("a.eml", message).documents
        return [
            (item.record.author, item.record.date and item.record.date[:10], *item.blocks)
            for item in documents
        ]

    return read_reply


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, TWO_MESSAGES) for name in ("2031-March.txt", "Inbox", "a.eml", "a.mbx", "a.md")),
        ("2031-March.txt.gz", gzip.compress(TWO_MESSAGES.encode(), mtime=0)),
        ("crlf.txt", TWO_MESSAGES.replace("\n", "\r\n")),
        ("cr.txt", TWO_MESSAGES.replace("\n", "\r")),
        ("bom.txt", TWO_MESSAGES.encode("utf-8-sig")),
        ("utf16.txt", TWO_MESSAGES.encode("utf-16")),
        ("unspaced.txt", TWO_MESSAGES.replace("\n\nFrom ", "\nFrom ")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mailbox_is_detected_by_content(parse_file, name, content):
    documents = parse_file(name, content).documents
    assert [(item.record.author, item.blocks) for item in documents] == [
        (ORLA, ["One.\nFrom here."]),
        (PAVO, ["Two."]),
    ]


def test_maildir_message_has_a_complete_record(parse_file):
    headers = {"To": PAVO, "Cc": "una@example.org", "Message_ID": "<2@x>", "References": "<0@x> <1@x>"}
    message = format_message(
        "orla at example.org (Orla Venn)", "2031-03-03T09:00+02:00", "[clay] AW: Re: Öfen", "Yes.", **headers
    )
    [document] = parse_file("17.M1.host:2,S", message).documents
    assert document.record == DocumentRecord(
        DocumentKind.MESSAGE,
        ORLA,
        "2031-03-03T09:00:00+02:00",
        "[clay] AW: Re: Öfen",
        f"{PAVO}, una@example.org",
        "2@x",
        "1@x",
        "ofen",
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("memo.txt", "From: Accounts\nDate: 3 March 2031\nSubject: Keys\n\nReturn them."),
        ("notes.txt", "From Monday at 10:30 on\nNote: the door is locked."),
        (
            "page.mht",
            "From: <Saved by Blink>\nSubject: Page\nMIME-Version: 1.0\n"
            "Content-Type: multipart/related; boundary=b\n\n"
            "--b\nContent-Type: text/html\n\n<p>Text<blockquote>More</blockquote>\n--b--",
        ),
    ],
)
def test_other_documents_are_not_mail(parse_file, name, content):
    [document] = parse_file(name, content).documents
    assert not document.record.is_mail


def test_long_recipient_list_forms_no_passage(read_passages):
    recipients = ", ".join(f"member{index}@example.org" for index in range(200))
    [passage] = read_passages("a.eml", format_message(ORLA, "2031-03-03", "Kiln", PROPOSAL, To=recipients))
    assert passage.text == PROPOSAL


def test_subject_is_the_text_of_an_empty_message(read_text):
    assert read_text("a.eml", format_message(ORLA, "2031-03-03", "No class today", "")) == "No class today"


@pytest.mark.parametrize(
    ("attribution", "author", "date"),
    [
        ("", None, None),
        ("On 3 March 2031, Orla Venn wrote:", "Orla Venn", "2031-03-03"),
        (f"On Mon, Mar 3, 2031 at 9:00 AM {ORLA} wrote:", ORLA, "2031-03-03"),
        ("On Mon, Mar 3, 2031 at 9:00 AM Orla Venn <\norla@example.org> wrote:", ORLA, "2031-03-03"),
        (f"On Mon, 3 Mar 2031 09:00:00 +0100, {ORLA}\nwrote:", ORLA, "2031-03-03"),
        ("On 3/4/31 9:00 PM, Orla Venn wrote:", "Orla Venn", None),
        ("In message <1@example.org> you wrote:", None, None),
        (f"In article <1@example.org>, {ORLA} wrote:", ORLA, None),
        ("Orla Venn <orla at example.org> writes:", ORLA, None),
        ("Orla Venn wrote on 2031-03-03 09:00:", "Orla Venn", "2031-03-03"),
        ("Am 13.03.2031 um 09:00 schrieb Orla Venn:", "Orla Venn", "2031-03-13"),
        (f"Le 3 mars 2031 à 09:00, {ORLA} a écrit :", ORLA, None),
        (f"2031-03-03 9:00 GMT+01:00 {ORLA}:", ORLA, "2031-03-03"),
    ],
)
def test_quotation_is_credited_to_its_attribution(read_reply, attribution, author, date):
    assert read_reply(f"Agreed.\n\n{attribution}\n> {PROPOSAL}") == [
        (PAVO, "2031-03-04", "Agreed."),
        (author, date, PROPOSAL),
    ]


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("text/plain", f"Agreed.\n\n> On 3 Mar 2031, at 09:00, {ORLA} wrote:\n>\n> {PROPOSAL}"),
        ("text/plain", f"On 3 Mar 2031, {ORLA} wrote:\n\n OV> {PROPOSAL}\n\nAgreed."),
        ("text/plain", f"Agreed.\n\nOn 3 Mar 2031 09:00, {ORLA} wrote:\n{PROPOSAL}"),
        (
            "text/plain; format=flowed",
            f"On 3 Mar 2031, {ORLA} wrote:\n> I propose \n> moving the kiln. \nAgreed.",
        ),
        (
            "text/plain",
            "Agreed.\n\n-----Original Message-----\nFrom: Orla Venn [mailto:orla@example.org]\n"
            f"Sent: Monday, March 3, 2031 9:00 PM\nTo: {PAVO};\n{ORLA}\nSubject: Kiln\n\n{PROPOSAL}",
        ),
        (
            "text/plain",
            f"Agreed.\n________\nVon: {ORLA}\nGesendet: 03.03.2031 09:00\nAn: Pavo\n"
            f"Betreff: Kiln\n\n{PROPOSAL}",
        ),
        (
            "text/html",
            "<div>Agreed.</div><div>On Mar 3, 2031 Orla Venn &lt;<a>orla@example.org</a>&gt; wrote:<br></div>"
            f"<blockquote class=gmail_quote>{PROPOSAL}</blockquote>",
        ),
        (
            "text/html",
            "<p>Agreed.<hr><p><b>From:</b> Orla Venn &lt;orla@example.org&gt;<br>"
            "<b>Sent:</b> 03 March 2031 09:00"
            f"<br><b>To:</b> Pavo<br><b>Subject:</b> Kiln<p>{PROPOSAL}",
        ),
        (
            "text/html",
            "Agreed.<blockquote type=cite>On 3 Mar 2031, Orla Venn &lt;orla@example.org&gt; wrote:"
            "<br><br></blockquote>"
            f"<blockquote type=cite>{PROPOSAL}</blockquote>",
        ),
    ],
)
def test_each_quoting_style_is_separated(read_reply, content_type, body):
    assert read_reply(body, content_type) == [(PAVO, "2031-03-04", "Agreed."), (ORLA, "2031-03-03", PROPOSAL)]


def test_inline_and_nested_quotations_keep_their_authors(read_reply):
    body = "Una wrote:\n> Orla wrote:\n>> Move it?\n> When?\nIn June.\n> Who pays?\nWe do."
    assert read_reply(body) == [
        (PAVO, "2031-03-04", "In June.", "We do."),
        ("Una", None, "When?", "Who pays?"),
        ("Orla", None, "Move it?"),
    ]


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("text/plain", "My train:\nFrom: Leeds\nTo: York\nDate: 3 March 2031"),
        ("text/plain", "This is what I wrote:\nThe kiln stays."),
        ("text/plain", "The limits:\n>= 3 shelves\n>50% full"),
        ("text/html", '<blockquote style="margin:0 0 0 40px;border:none;padding:0px">Indented.</blockquote>'),
    ],
)
def test_own_text_is_not_a_quotation(read_reply, content_type, body):
    assert [author for author, *_ in read_reply(body, content_type)] == [PAVO]


def test_mailbox_stores_a_quotation_only_if_it_lacks_the_original(parse_file):
    reply = "Agreed.\n\n> I propose moving\n> the kiln.\n>\n> This is from elsewhere."
    messages = (
        format_message(ORLA, "2031-03-03", "Kiln", PROPOSAL),
        format_message(PAVO, "2031-03-04", "Re: Kiln", reply),
    )
    documents = parse_file("a.mbox", format_mbox(messages)).documents
    assert [document.blocks for document in documents] == [
        [PROPOSAL],
        ["Agreed."],
        ["This is from elsewhere."],
    ]


@pytest.mark.parametrize("seed", range(20))
def test_every_line_is_kept_once_and_only_unquoted_lines_are_the_senders(read_reply, seed):
    rng = random.Random(seed)
    depths = {f"line{index}": rng.randrange(4) for index in range(30)} | {"last": 0}
    body = "\n".join(
        rng.choice([">", "> "]) * depth + rng.choice(["", " "]) + word for word, depth in depths.items()
    )
    own_words, *quoted_words = (" ".join(blocks).split() for _, _, *blocks in read_reply(body))
    assert own_words == [word for word, depth in depths.items() if not depth]
    assert sorted(word for words in quoted_words for word in words) == sorted(filter(depths.get, depths))
