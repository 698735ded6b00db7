import json

import pytest

from hf_retrieval_cls import UsageError
from hf_retrieval_cls.data.examples import load_examples
from hf_retrieval_cls.data.readers import text_files as decoding
from hf_retrieval_cls.data.table import ReadOptions

JAPANESE = "荷物がまだ届いていません。確認してください"


def texts(path, content, **options):
    path.write_bytes(content)
    return load_examples(path, ReadOptions(**options)).texts


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Zásilka stále nedorazila a nemůžu ji sledovat"),
        ("cp1250", "Przesyłka jeszcze nie dotarła i proszę o pomoc"),
        ("cp1251", "Посылка до сих пор не пришла"),
        ("cp1252", "I got ½ of my order – why?"),
        ("shift_jis", JAPANESE),
        ("iso2022_jp", JAPANESE),
        ("gbk", "我的包裹还没有送到"),
        ("utf-32", "😀"),
        ("utf-8", "a \x1b[31mred\x1b[0m word\x07"),
        ("utf-8", "~{ab~} and +AGE-"),
    ],
)
def test_the_encoding_is_detected(tmp_path, encoding, text):
    assert texts(tmp_path / "a.csv", f"text,label\n{text},x\n".encode(encoding)) == [text]
    line = json.dumps({"text": f'"{text}"\n~', "label": "x"}, ensure_ascii=False)
    assert texts(tmp_path / "a.jsonl", line.encode(encoding)) == [f'"{text}"\n~']


@pytest.mark.parametrize(("encoding", "sample"), [("utf-8", 1 << 20), ("cp1252", 1 << 20), ("utf-8", 1000)])
def test_the_first_accent_may_come_late(tmp_path, monkeypatch, encoding, sample):
    monkeypatch.setattr(decoding, "_SAMPLE_BYTES", sample)
    content = "text,label\n" + f"{'word ' * 200},x\n" * 300 + "café,y\n"
    assert texts(tmp_path / "a.csv", content.encode(encoding))[-1] == "café"


def test_a_guess_is_reported_and_can_be_overridden(tmp_path, caplog):
    content = "text,label\nLe colis est arrivé cassé,x\n".encode("mac_roman")
    assert texts(tmp_path / "a.csv", content, encoding="mac_roman") == ["Le colis est arrivé cassé"] and not caplog.text
    texts(tmp_path / "a.csv", content)
    assert "give its `encoding`" in caplog.text
    with pytest.raises(UsageError, match="line 2: the byte 0x8e is not valid utf-8"):
        texts(tmp_path / "a.csv", content, encoding="utf-8")
    with pytest.raises(UsageError, match="no text encoding 'klingon'"):
        texts(tmp_path / "a.csv", content, encoding="klingon")
