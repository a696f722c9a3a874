import csv
import hashlib
import io
import json
import random

import pytest
from support.awkward import awkward_texts
from support.reading import damaged, outcome, read, save

from tokenmill.errors import InputError
from tokenmill.formats.reading import blocks, csv_cuts, delimited_scan
from tokenmill.formats.reading.listing import list_inputs
from tokenmill.formats.reading.options import ReadOptions
from tokenmill.formats.reading.plan import plan_files
from tokenmill.storage.files import Storage


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("compiled", [False, True])
def test_what_the_csv_module_writes_reads_back(tmp_path, delimiter, quoting, compiled):
    texts = [*awkward_texts(2, 200), "", '"', 'a,"b";\r\nc\r', "NA", "x" * 200_000]
    content = io.StringIO()
    rows = [("id", "text"), *((f"00{number}", text) for number, text in enumerate(texts))]
    csv.writer(content, delimiter=delimiter, quoting=quoting).writerows(rows)
    result = read(
        save(tmp_path / "a.csv", content.getvalue()),
        keep=("id",),
        compiled=compiled,
        keep_blank_lines=True,
        csv_multiline=True,
    )
    assert list(zip(result.values("id"), result.texts, strict=True)) == rows[1:]


@pytest.mark.parametrize(
    ("content", "blank_lines", "title_lines"),
    [
        ("\ufeffid,text\r\n1,a\r\n2,b", 0, 0),
        ("id,text\r1,a\r2,b\r", 0, 0),
        ("\nid,text\n\n1,a\n,\n2,b\n,,,\n", 4, 0),
        ("Export of 2 May,\n,\nid,text\n1,a\n2,b\n", 1, 1),
        ("sep=;\nid;text\n1;a\n2;b\n", 0, 1),
        ('id, text\n1, a\n2, "b"\n', 0, 0),
        (" ID , Text \n1,a\n2,b\n", 0, 0),
    ],
)
def test_as_spreadsheets_save_it(tmp_path, content, blank_lines, title_lines):
    result = read(save(tmp_path / "a.csv", content), keep=("id",))
    assert (result.texts, result.values("id")) == (["a", "b"], ["1", "2"])
    assert (result.counts.blank_lines, result.counts.title_lines) == (blank_lines, title_lines)


def test_records_are_not_taken_for_titles(tmp_path):
    path = save(tmp_path / "a.tsv", "1\thello\n2\ttext\n3\tbye\n")
    with pytest.raises(InputError, match="no column 'text'"):
        read(path)
    assert read(path, csv_header="id,text").texts == ["hello", "text", "bye"]


def test_bad_rows_are_rejected_with_their_line(tmp_path):
    content = b'id,text\n1,"a\nb"\n2,x,y\n3\n4,"q"r\n5,\xff\nid,text\n6,5" nails\n'
    result = read(save(tmp_path / "a.csv", content), on_error="skip")
    assert result.texts == ["a\nb", '5" nails']
    assert [(reject.line, reject.raw) for reject in result.rejects] == list(enumerate(content.split(b"\n"), 1))[3:8]


@pytest.mark.parametrize("rest", ["2\tb\n", '2\t"b\n3\tc\n'])
def test_a_stray_quote_never_swallows_lines(tmp_path, rest):
    path = save(tmp_path / "a.tsv", 'id\ttext\n1\t"a\n' + rest)
    with pytest.raises(InputError, match=r"line 2 .*--no-csv-quotes"):
        read(path, on_error="skip")
    assert read(path, csv_quotes=False).texts[0] == '"a'


def test_kept_columns_take_a_type_only_when_told(tmp_path):
    path = save(tmp_path / "a.csv", 'n,ok,text\n7,TRUE,a\n,false,b\n"1,5",true,c\n')
    result = read(path, keep=("n", "ok"), keep_type=("n=int64", "ok=bool"), on_error="skip")
    assert (result.values("n"), result.values("ok"), result.counts.rejected) == ([7, None], [True, False], 1)


def test_two_columns_of_one_name_are_refused(tmp_path):
    with pytest.raises(InputError, match="two columns named 'text'"):
        read(save(tmp_path / "a.csv", "text,text\na,b\n"))


def test_the_kernel_never_differs(tmp_path, monkeypatch, rounds=600):
    chooser, texts = random.Random(0), [*awkward_texts(0, 100), "", " ", '"', '""', "id", "text"]
    splices = [*(bytes([byte]) for byte in b'""",;\t \n\r\xff'), b"\r\n", b"\nid,text\n", b"\n,\n", b"x" * 70]
    taken, take = [], delimited_scan.scan_rows
    monkeypatch.setattr(delimited_scan, "scan_rows", lambda *given: taken.append(take(*given)) or taken[-1])
    for _ in range(rounds):
        monkeypatch.setattr(blocks, "BATCH_BYTES", chooser.choice([40, 100, 4096]))
        names, content = chooser.choice([["text"], ["id", "text"], ["text", "url", "id"]]), io.StringIO()
        form = {"delimiter": chooser.choice(",\t"), "lineterminator": chooser.choice(["\n", "\r\n", "\r"])}
        rows = [[text[: chooser.randrange(12)] for text in chooser.sample(texts, len(names))] for _ in range(8)]
        csv.writer(content, quoting=chooser.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), **form).writerows(
            [names, *rows]
        )
        path = save(tmp_path / "a.csv", damaged(chooser, content.getvalue().encode(), splices))
        options = chooser.choice(
            [{}, {"csv_quotes": False}, {"keep_blank_lines": True}, {"max_record_size": "30"}, {"binary": True}]
            + [{"keep": ("id",), "keep_type": (f"id={kind}",)} for kind in ("string", "json", "int64")]
        )
        assert outcome(path, compiled=True, **options) == outcome(path, compiled=False, **options), path.read_bytes()
    assert sum(len(rows.positions) for rows, _ in taken) > rounds


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("gap", "\t|")
def test_rows_that_quotes_would_merge_are_not_guessed_at(tmp_path, gap, compiled):
    path = save(tmp_path / "a.tsv", 'id,text\n0,z\n1,"a\n2,b\n\n3,c"\n4,d\n5,e\n'.replace(",", gap))
    with pytest.raises(InputError, match=r"line 3 .*--no-csv-quotes.*--csv-multiline"):
        read(path, on_error="skip", compiled=compiled)
    assert read(path, csv_quotes=False, compiled=compiled).texts == ["z", '"a', "b", 'c"', "d", "e"]
    assert len(read(path, csv_multiline=True, compiled=compiled).texts) == 4
    save(path, 'id,text\n1,"a\nb"\n2,c\n'.replace(",", gap))
    assert read(path, compiled=compiled).texts == ["a\nb", "c"]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\ufeffid,text\n1,a\n\ufeffid,text\n2,b\n", "repeats the header"),
        ('id,text\n1,a\n\ufeff"Text", ID\n2,b\n', "repeats the header"),
        ("\ufefftext\na\n\ufefftext\nb\n", "repeats the header"),
        ("id,text\n1,a\nTotal,\n2,b\n", "text is empty"),
        ('"id","text"\n1,a\n"kg",""\n2,b\n', "text is empty"),
    ],
)
def test_a_row_that_is_no_document_is_named(tmp_path, content, cause, compiled):
    with pytest.raises(InputError, match=f"line 3 .*{cause}"):
        read(save(tmp_path / "a.csv", content), compiled=compiled)
    assert read(tmp_path / "a.csv", on_error="skip", compiled=compiled).texts == ["a", "b"]


@pytest.mark.parametrize("seed", range(40))
def test_a_file_in_pieces_reads_as_it_does_whole(tmp_path, monkeypatch, seed):
    chooser, content = random.Random(seed), io.StringIO()
    monkeypatch.setattr(csv_cuts, "_SEARCHED_BYTES", chooser.choice([0, 20, 1000]))
    letters = chooser.choice(["ab", "ab\n", 'a,"\n', 'a"\r\n,,'])
    texts = ["".join(chooser.choices(letters, k=chooser.randrange(30))) + "a" for _ in range(40)]
    rows = [("text", "n"), *((text, "5") for text in texts)]
    csv.writer(content, lineterminator="\r\n" if "\r" in letters else "\n").writerows(rows)
    path = save(tmp_path / "a.csv", "\ufeffTitle\n" + content.getvalue().replace(",5", chooser.choice([",5", ',5"'])))
    result = read(path, chunk_size=str(chooser.randrange(5, 150)), compiled=seed % 2 == 0)
    assert (result.texts, result.counts.title_lines) == (texts, 1)
    assert result.table.equals(read(path).table) and len(result.plan.chunks) > 2


@pytest.mark.parametrize(("last", "stands"), [("3,c", True), ("Total,", False)])
def test_a_chunk_of_0_2_0_stands_only_if_its_rows_are_the_same(tmp_path, last, stands):
    [file] = list_inputs(save(tmp_path / "a.csv", f"id,text\n1,a\n2,b\n{last}\n"), Storage())
    before = hashlib.sha256(json.dumps([[file.name, file.size, file.version, 0, None]]).encode()).hexdigest()[:32]
    [chunk] = plan_files([file], ReadOptions(chunk_size="9"), earlier={before}).chunks
    assert (chunk.identity == before) == stands
    assert plan_files([file], ReadOptions(chunk_size="9"), earlier={chunk.identity}).chunks == [chunk]
