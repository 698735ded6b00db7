"""Mails that were saved as .eml files."""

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
    message.add_alternative("<p>Other words</p>", subtype="html")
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


def test_a_wrong_charset_is_reported(tmp_path, caplog):
    read(tmp_path, "Subject: Hi\n\nGrüße".encode("cp1252"))
    assert "characters that its charset lacks" in caplog.text
    assert read_examples(tmp_path, encoding="cp1252")["text"] == ["Hi\nGrüße"]
    assert read(tmp_path, b"Content-Type: text/plain; charset=unknown-8bit\n\nHi") == "Hi"
    with pytest.raises(UsageError, match=r"1\.eml is not a readable mail.*klingon"):
        read_examples(tmp_path, encoding="klingon")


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
