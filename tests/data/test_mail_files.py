"""Mails that were saved as .eml files."""

import base64
import gzip
import random
from email.message import EmailMessage

import pytest

from hf_retrieval_cls import UsageError, read_examples

TEXT = "Zähler für 20 €\nDer Preis stimmt nicht."


def mail(body="Der Preis stimmt nicht.", **content):
    message = EmailMessage()
    message["From"] = "a@example.com"
    message["Subject"] = "Zähler für 20 €"
    message.set_content(body, **content)
    return message


def read(tmp_path, content):
    (tmp_path / "Billing").mkdir(exist_ok=True)
    (tmp_path / "Billing" / "1.eml").write_bytes(content)
    (row,) = read_examples(tmp_path)
    assert (row["id"], row["label"]) == ("Billing/1.eml", "Billing")
    return row["text"]


@pytest.mark.parametrize("cte", ["base64", "quoted-printable", "8bit"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-15", "cp1252"])
def test_a_mail_is_its_subject_and_its_body(tmp_path, cte, charset):
    content = mail("Grüße, 20 €", cte=cte, charset=charset).as_bytes()
    assert read(tmp_path, content) == "Zähler für 20 €\nGrüße, 20 €"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_mail_that_an_editor_saved_again(tmp_path, encoding):
    assert read(tmp_path, mail().as_string().replace("\n", "\r\n").encode(encoding)) == TEXT


@pytest.mark.parametrize("ending", [b"\r", b"  \n"])
@pytest.mark.parametrize("cte", ["base64", "quoted-printable"])
def test_other_line_endings(tmp_path, cte, ending):
    assert read(tmp_path, mail("ü" * 60, cte=cte).as_bytes().replace(b"\n", ending)).endswith("€\n" + "ü" * 60)


def test_the_plain_part_wins_and_attachments_are_left_out(tmp_path):
    message = mail()
    message.add_alternative("<p>Der <b>Preis</b> stimmt nicht.</p>", subtype="html")
    message.add_attachment("a log", filename="log.txt")
    assert read(tmp_path, message.as_bytes()) == TEXT


def test_html_is_marked_as_such_and_an_attached_mail_as_forwarded(tmp_path):
    assert read(tmp_path, mail("Hi <b>all</b>", subtype="html").as_bytes()).endswith("€\n<html>Hi <b>all</b>")
    outer = mail("FYI")
    outer.add_attachment(mail())
    assert read(tmp_path, outer.as_bytes()).endswith(f"FYI\n\n\n---------- Forwarded message ----------\n{TEXT}")


def test_a_file_without_headers_is_a_text_and_one_without_a_charset_is_utf_8(tmp_path):
    assert read(tmp_path, b"Problem: no invoice\n\nPlease send it") == "Problem: no invoice\n\nPlease send it"
    assert read(tmp_path, "Subject: Zähler\n\nGrüße".encode()) == "Zähler\nGrüße"


@pytest.mark.parametrize(
    ("label", "codec", "text"),
    [
        ("iso-8859-8-i", "iso8859_8", "החבילה לא הגיעה"),
        ("gb2312", "gbk", "請退款"),
        ("iso-8859-1", "cp1252", "It’s 20 €"),
        ("us-ascii", "utf-8", "déjà payée"),
        ("windows-874", "cp874", "ขอเงินคืน"),
        ("Windows-31J", "cp932", "返金①"),
        ("ks_c_5601-1987", "cp949", "환불"),
        ("iso-2022-kr", "iso2022_kr", "환불"),
        ("unknown-8bit", "utf-8", "Grüße"),
    ],
)
def test_a_charset_means_what_it_does_in_a_browser(tmp_path, label, codec, text):
    encoded = text.encode(codec)
    headers = (
        f"Subject: Re: =?{label}?B?{base64.b64encode(encoded).decode()}?=\nContent-Type: text/plain; charset={label}"
    )
    assert read(tmp_path, f"{headers}\n\n".encode() + encoded) == f"Re: {text}\n{text}"


def test_a_wrong_charset_is_reported_and_the_option_wins(tmp_path, caplog):
    read(tmp_path, "Subject: Hi\nContent-Type: text/plain; charset=utf-8\n\nGrüße".encode("cp1252"))
    assert "characters that its charset lacks" in caplog.text
    assert read_examples(tmp_path, encoding="cp1252")["text"] == ["Hi\nGrüße"]
    with pytest.raises(UsageError, match=r"1\.eml is not a readable mail.*klingon"):
        read_examples(tmp_path, encoding="klingon")


@pytest.mark.parametrize("stub", ["", "Open this in a browser.", "Ihr Programm zeigt das nicht an.", "Please"])
def test_a_plain_part_that_stands_in_for_the_html_gives_way(tmp_path, stub):
    message = mail(stub)
    message.add_alternative("<p>Please send it back</p>", subtype="html")
    assert read(tmp_path, message.as_bytes()).endswith("€\n<html><p>Please send it back</p>")


@pytest.mark.parametrize(
    ("delsp", "body"), [("yes", "Ref \nund  \nit\n> Was it  \n> pa \n> id?"), ("no", "Refund \nit\n> Was it \n> paid?")]
)
def test_flowed_lines_are_joined(tmp_path, delsp, body):
    content = f"Content-Type: text/plain; format=flowed; delsp={delsp}\n\n{body}".replace("\n", "\r\n")
    assert read(tmp_path, content.encode()) == "Refund it\n> Was it paid?"


SAVED = {
    "inbox.mbox": str.encode,
    "Inbox": str.encode,
    "windows.txt": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "wide.mbox": lambda text: text.encode("utf-16"),
    "mac.mbox": lambda text: f"\n{text}".replace("\n", "\r").encode(),
    "inbox.mbox.gz": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_mailbox_has_a_row_for_each_mail(command, exported, tmp_path, name):
    generator = random.Random(name)
    lines = ["From now on", "Grüße", "", "Subject: no header", "> quoted"]
    bodies = ["\n".join(["Hi", *generator.choices(lines, k=4), "Bye"]) for _ in range(5)]
    envelope = "From a@example.com Mon May  4 08:15:00 2026\n"
    mails = (mail(body).as_string().replace("\nFrom ", "\n>From ") for body in bodies)
    (tmp_path / name).write_bytes(SAVED[name]("".join(f"{envelope}{one}\n" for one in mails)))
    assert [(row["id"], row["text"]) for row in command("predict", exported, tmp_path / name).rows] == [
        (f"{name}#{number}", f"Zähler für 20 €\n{body}") for number, body in enumerate(bodies, 1)
    ]


def test_a_mailbox_in_a_class_s_folder_and_one_that_is_broken(tmp_path):
    (tmp_path / "Billing").mkdir()
    one = "From - Mon May  4 08:15:00 2026\nSubject: Hi\n\nPay\n\n"
    (tmp_path / "Billing" / "Inbox").write_text(one * 2)
    assert read_examples(tmp_path)["text"] == ["Hi\nPay"] * 2
    (tmp_path / "Billing" / "Inbox").write_text("From Monday at 10:30 it fails\nQuestion: why?")
    assert read_examples(tmp_path)["text"] == ["From Monday at 10:30 it fails\nQuestion: why?"]
    (tmp_path / "Billing" / "Inbox").write_text(f"{one}From today on\nplease\n")
    with pytest.raises(UsageError, match="mail 2 has no headers"):
        read_examples(tmp_path)


def test_a_picture_within_the_text_loses_none_of_it(tmp_path):
    message = mail("One")
    message.add_attachment(b"png", "image", "png", disposition="inline")
    message.add_attachment("two", disposition="inline")
    assert read(tmp_path, message.as_bytes()).split()[-2:] == ["One", "two"]


def test_one_mail_can_be_predicted(command, exported, tmp_path):
    (tmp_path / "one.eml").write_bytes(mail().as_bytes())
    assert [(row["id"], row["text"]) for row in command("predict", exported, tmp_path / "one.eml").rows] == [
        ("one.eml", TEXT)
    ]
