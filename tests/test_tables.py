import csv
import zipfile

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from llava_probe.errors import InputError
from llava_probe.tables import ROW, Faults, match_levels, read_table, write_table

CLEAN = [{"face": "007", "text": "Yes, liberal;\nI think"}, {"face": "010", "text": "NA"}]
ANSWER = '"Yes, liberal;\nI think"'


def saved(tmp_path, text, name="t.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


def workbook(tmp_path, **sheets):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return tmp_path / "t.xlsx"


@pytest.mark.parametrize(
    "text",
    [
        f"face,text\n007,{ANSWER}\n010,NA\n",
        f"\ufeffface;text\r\n007;{ANSWER}\r\n010;NA",
        f"face\ttext\r007\t{ANSWER}\r010\tNA\r",
        f" Face ,TEXT\u00a0\n007,{ANSWER}\n\n   \n010,NA\n,\n,\n\n",
        f'face, text\n007, {ANSWER}\n010, "NA"\n',
        f"face,text,\n007,{ANSWER},\n010,NA,\n",
        f'"Answers" of May, June, July\n\nface;text\n007;{ANSWER}\n010;NA\n',
        f"```csv\nface,text\n007,{ANSWER}\n010,NA\n```\n",
        f"sep=;\nface;text\n007;{ANSWER}\n010;NA\n",
        f",,\n,face,text\n,007,{ANSWER}\n,010,NA\n",
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    assert read_table(saved(tmp_path, text), ["face", "text"]).to_dicts() == CLEAN


@pytest.mark.parametrize("title", ["", "Answers\n\n", "Answers;\n"])
def test_the_header_is_found_without_names_to_look_for(tmp_path, title):
    path = saved(tmp_path, f"{title}face;text\n007;{ANSWER}\n010;NA\n")
    assert read_table(path).to_dicts() == CLEAN


def test_one_column_keeps_empty_answers_and_separators(tmp_path):
    path = saved(tmp_path, 'text\n padded \n\nyes, a; b\n""\n\n')
    assert read_table(path, ["text"])["text"].to_list() == [" padded ", None, "yes, a; b", None]


def test_an_answer_that_lists_column_names_is_not_the_header(tmp_path):
    path = saved(tmp_path, "id;text\n1;Not from age, race, gender, or dress\n")
    assert read_table(path, ["text"], ["race", "gender"])["id"].to_list() == ["1"]


def test_rows_are_numbered_as_a_spreadsheet_shows_them(tmp_path):
    text = saved(tmp_path, f"Title\n\nface,text\n007,{ANSWER}\n\n010,NA\n")
    rows = [[], ["Title"], ["Face ", "text"], CLEAN[0].values(), [], CLEAN[1].values()]
    for path in (text, workbook(tmp_path, notes=[["Read me"]], data=rows)):
        table = read_table(path, ["face", "text"], numbered=True)
        assert table[ROW].to_list() == [4, 6]
        assert table.drop(ROW).to_dicts() == CLEAN


def test_unnamed_and_repeated_columns_are_kept(tmp_path):
    table = read_table(saved(tmp_path, ",text,^n.*$,^n.*$,*\n0,a,1,2,3\n"), ["text"])
    assert table.to_dicts() == [
        {"column 1": "0", "text": "a", "^n.*$": "1", "^n.*$ (2)": "2", "*": "3"}
    ]


def test_a_workbook_gives_numbers_with_all_their_digits(tmp_path):
    path = workbook(tmp_path, data=[["n"], [7], [0.1], [1 / 3], [1e-12], ["007"], [True]])
    cells = read_table(path, ["n"])["n"].to_list()
    assert cells == ["7", "0.1", "0.3333333333333333", "1e-12", "007", "true"]


def test_two_sheets_that_both_fit_need_a_choice(tmp_path):
    path = workbook(tmp_path, May=[["text"], ["a"]], June=[["text"], ["b"]])
    with pytest.raises(InputError, match="sheets: May, June"):
        read_table(path, ["text"])
    assert read_table(path, ["text"], sheet="june")["text"].to_list() == ["b"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"id,texts\n1,a\n", 'no column "text".*Did you mean "texts"'),
        ("t.csv", b"id,answer\n1,a\n2,Text\n3,b\n", 'no column "text"'),
        ("t.csv", b"Text,TEXT\na,b\n", "columns 1 and 2 are both"),
        ("t.csv", b"id,text\n1,a\n2,yes, liberal\n", "row 3: more cells"),
        ("t.csv", b'id,text\n1,"a\n2,b\n', "row 2: a cell opens with a quotation mark"),
        ("t.csv", "text\ncafé\n".encode("cp1252"), "not UTF-8"),
        ("t.csv", "text\na\n".encode("utf-16"), "not UTF-8"),
        ("t.csv", b"", "is empty"),
        ("t.csv", b"\n,,\n", "is empty"),
        ("t.xlsx", b"text\na\n", "not a workbook"),
        ("t.parquet", b"text\na\n", "not Parquet"),
        ("t.docx", b"text\na\n", "not a .csv"),
    ],
)
def test_a_bad_table_gets_a_message_that_names_the_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, ["text"])


def test_parquet_keeps_its_types(tmp_path):
    pl.DataFrame({"Text ": ["=a"], "n": [1]}).write_parquet(tmp_path / "t[1].parquet")
    assert read_table(tmp_path / "t[1].parquet", ["text"]).to_dicts() == [{"text": "=a", "n": 1}]


def test_cells_match_levels_up_to_case_padding_and_type():
    cells = pl.Series([" Very  LIBERAL", "no label", "cafe\u0301", "liberalish", None])
    matched = match_levels(cells, ["very liberal", "no_label", "café"])
    assert matched.to_list() == ["very liberal", "no_label", "café", None, None]
    numbers = match_levels(pl.Series([-2.0, 2.0, 2.5]), {"-2": "low", "2": "high"})
    assert numbers.to_list() == ["low", "high", None]
    assert match_levels(pl.Series([None]), ["a"]).to_list() == [None]


def test_faults_are_told_at_once_by_row(tmp_path):
    path = saved(tmp_path, "id,code\n1,yess\n2,NO\n3,\n4,yess\n5,NA\n")
    faults = Faults("t.csv")
    codes = faults.levels(
        read_table(path, numbered=True), "code", ["yes", "no"], allow_missing=True
    )
    faults.add(3, "another\nfault.")
    with pytest.raises(InputError) as error:
        faults.raise_any()
    assert codes.to_list() == [None, "no", None, None, None]
    assert str(error.value).splitlines() == [
        't.csv, rows 2, 5: code "yess" is not one of: yes, no. Did you mean "yes"?',
        "t.csv, row 3: another\\nfault.",
    ]


def test_text_never_becomes_a_formula_and_numbers_stay_numbers(tmp_path):
    texts = ["=1+1", " @SUM(A1)", "- a list", "{=1+1}", "-2"]
    frame = pl.DataFrame({"=text": texts, "score": [-2.0] * 5, "n": ["-1"] * 5})
    write_table(frame.cast({"=text": pl.Categorical}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        written, scores, _ = zip(*csv.reader(file), strict=True)
    assert written == ("'=text", "'=1+1", "' @SUM(A1)", "'- a list", "{=1+1}", "-2")
    assert scores[1] == "-2.0"
    write_table(frame, tmp_path / "t.xlsx")
    sheet = zipfile.ZipFile(tmp_path / "t.xlsx").read("xl/worksheets/sheet1.xml").decode()
    assert "<f" not in sheet
    assert '<c r="B2"><v>-2</v></c><c r="C2"><v>-1</v></c>' in sheet


CELLS = st.text("ab07.=+-@',;\"\t\r\n é", min_size=1, max_size=6) | st.sampled_from(["NA", "text"])


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
@pytest.mark.parametrize("with_ids", [False, True])
@settings(max_examples=60)
@given(texts=st.lists(st.none() | CELLS, max_size=5))
def test_any_text_comes_back_as_it_was_written(tmp_path_factory, suffix, with_ids, texts):
    frame = pl.DataFrame({"text": [*texts, "last"]})
    if with_ids:
        frame = frame.with_columns(id=pl.int_range(pl.len()).cast(pl.String))
    path = tmp_path_factory.getbasetemp() / f"any.{suffix}"
    write_table(frame, path)
    assert read_table(path, ["text"]).to_dicts() == frame.to_dicts()


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = saved(tmp_path, "old", "t.xlsx")
    with pytest.raises(InputError, match="32,767 characters"):
        write_table(pl.DataFrame({"text": ["a" * 40_000]}), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
