import csv
import io

import pytest
from support.awkward import awkward_texts
from support.reading import read, save

from tokenmill.errors import InputError


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_what_the_csv_module_writes_reads_back(tmp_path, delimiter, quoting):
    texts = [*awkward_texts(2, 200), "", '"', 'a,"b";\r\nc\r', "NA", "x" * 200_000]
    content = io.StringIO()
    rows = [("id", "text"), *((f"00{number}", text) for number, text in enumerate(texts))]
    csv.writer(content, delimiter=delimiter, quoting=quoting).writerows(rows)
    result = read(save(tmp_path / "a.csv", content.getvalue()), keep=("id",))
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
