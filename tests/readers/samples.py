"""Builders of the sample files that the tests read."""

import io
import struct
import zipfile
from email.message import EmailMessage

from PIL import Image, ImageDraw, ImageFont
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

LETTER_LINES = [
    "The tenant shall keep the warehouse in good repair",
    "and shall not sublet any part of it without the",
    "written consent of the harbour authority, which may",
    "refuse that consent on any reasonable ground.",
]


def save_to_bytes(document, *arguments, **options):
    buffer = io.BytesIO()
    document.save(buffer, *arguments, **options)
    return buffer.getvalue()


def make_text_image(lines, size=(1400, 700)):
    image = Image.new("L", size, "white")
    ImageDraw.Draw(image).multiline_text(
        (90, 120), "\n".join(lines), font=ImageFont.load_default(44), spacing=18
    )
    return image


def make_pdf(*pages, **options):
    """Each page is a list of lines, a full-page image, or a function that draws on the canvas."""
    buffer = io.BytesIO()
    canvas = Canvas(buffer, **options)
    for page in pages:
        canvas.setPageSize((595, 842))
        if isinstance(page, Image.Image):
            size = (page.width / 3, page.height / 3)
            canvas.setPageSize(size)
            canvas.drawImage(ImageReader(page), 0, 0, *size)
        elif callable(page):
            page(canvas)
        else:
            draw_lines(canvas, page)
        canvas.showPage()
    canvas.save()
    return buffer.getvalue()


def draw_lines(canvas, lines, x=60, y=600):
    for index, line in enumerate(lines):
        canvas.drawString(x, y - 14 * index, line)


def make_zip(parts):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as package:
        for name, content in parts.items():
            package.writestr(name, content)
    return buffer.getvalue()


def make_open_document(kind, body):
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "text", "table")
    )
    content = f"<office:body><office:{kind}>{body}</office:{kind}></office:body>"
    return make_zip(
        {
            "mimetype": f"application/vnd.oasis.opendocument.{kind}",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {namespaces}>{content}</office:document-content>",
        }
    )


def make_mail(subject, body, **attachments):
    """An underscore in an attachment's keyword becomes a dot in its file name."""
    message = EmailMessage()
    message["From"], message["Subject"] = "Zoë <lettings@example.org>", subject
    message.set_content(body)
    for name, content in attachments.items():
        mime_type = (
            {"maintype": "application", "subtype": "octet-stream"} if isinstance(content, bytes) else {}
        )
        message.add_attachment(content, filename=name.replace("_", "."), **mime_type)
    return message


def make_compound_file(streams):
    """Build an OLE container, as in .msg and encrypted Office files. A value is bytes or a nested dict."""
    end_of_chain, free_sector = 0xFFFFFFFE, 0xFFFFFFFF
    entries, mini_stream, mini_fat = [], bytearray(), []

    def add_entry(name, value):
        entry = {
            "name": name,
            "next": free_sector,
            "child": free_sector,
            "start": end_of_chain,
            "size": 0,
            "kind": 1,
        }
        entries.append(entry)
        if isinstance(value, dict):
            previous, link = entry, "child"
            for child in value.items():
                previous[link] = len(entries)
                previous, link = add_entry(*child), "next"
        else:
            entry |= {"kind": 2, "start": len(mini_fat), "size": len(value)}
            mini_stream.extend(pad_bytes(value, 64))
            mini_fat.extend([*range(len(mini_fat) + 1, len(mini_stream) // 64), end_of_chain])
        return entry

    def pad_bytes(data, alignment):
        return bytes(data) + bytes(-len(data) % alignment)

    def pack_sector(numbers):
        return struct.pack("<128I", *numbers, *[free_sector] * (128 - len(numbers)))

    def pack_entry(entry):
        name = f"{entry['name']}\0".encode("utf-16-le")
        links = (entry["kind"], 1, free_sector, entry["next"], entry["child"])
        return struct.pack("<64sHBB3I36xIQ", name, len(name), *links, entry["start"], entry["size"])

    root = add_entry("Root Entry", streams)
    data_start = 2 + (len(entries) + 3) // 4
    root |= {"kind": 5, "start": data_start, "size": len(mini_stream)}
    data_end = data_start + (len(mini_stream) + 511) // 512
    fat = [
        0xFFFFFFFD,
        end_of_chain,
        *range(3, data_start),
        end_of_chain,
        *range(data_start + 1, data_end),
        end_of_chain,
    ]
    fields = (0x3E, 3, 0xFFFE, 9, 6, 0, 1, 2, 0, 4096, 1, 1, end_of_chain, 0, 0, *[free_sector] * 108)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack("<16x5H6x118I", *fields)
    directory = pad_bytes(b"".join(map(pack_entry, entries)), 512)
    return header + pack_sector(fat) + pack_sector(mini_fat) + directory + pad_bytes(mini_stream, 512)


def make_outlook_message(subject, body, attachment_name, attachment):
    def make_storage(header, values, flags=()):
        rows, streams = [struct.pack("<IIQ", tag, 0, value) for tag, value in flags], {}
        for identifier, value in values.items():
            tag = identifier << 16 | (0x1F if isinstance(value, str) else 0x102)
            data = value.encode("utf-16-le") if isinstance(value, str) else value
            rows.append(struct.pack("<IIQ", tag, 0, len(data)))
            streams[f"__substg1.0_{tag:08X}"] = data
        return streams | {"__properties_version1.0": header + b"".join(rows)}

    attachment_storage = make_storage(
        bytes(8), {0x3707: attachment_name, 0x3701: attachment}, [(0x37050003, 1)]
    )
    root = make_storage(struct.pack("<8x4I8x", 0, 1, 0, 1), {0x37: subject, 0x1000: body})
    return make_compound_file(root | {"__attach_version1.0_#00000000": attachment_storage})
