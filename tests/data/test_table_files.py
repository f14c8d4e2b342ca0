"""Files as people save them, and files as we write them."""

import csv
import gzip
import io
import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest

import pgmfast as pf
from pgmfast.data import delimited, text
from pgmfast.data.numeric import as_points

CLEAN = "pain,city,visits\nNone,Zürich,1\nNone,Köln,10\nMild,,2\nSevere,Köln,1200\n"
CELLS = {
    "pain": ["None", "None", "Mild", "Severe"],
    "city": ["Zürich", "Köln", None, "Köln"],
    "visits": [1, 10, 2, 1200],
}


def cells(table):
    return {name: table[name].tolist() for name in table.variables}


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n", "\n  \n", ",\n", " \n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        CLEAN.replace("1200", '"1,200"'),
        CLEAN.replace("1200", "1\xa0200"),
        CLEAN.replace(",", ";").replace("10\n", "10,0\n").replace("1200", "1.200"),
        CLEAN.replace(",Köln", ', "Köln"'),
        CLEAN.replace("0\n", "0,\n"),
        unicodedata.normalize("NFD", CLEAN),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "\n,,\n" + CLEAN,
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(save, content):
    table = pf.read_table(save(content))
    assert cells(table) == CELLS
    assert table.states["visits"] == (1, 2, 10, 1200)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "Windows-1252"),
        ("Survey 2024\n" + CLEAN, "header is on line 2"),
        ("Survey 2024,,\n,,\n" + CLEAN, "header is on line 3"),
        ("Survey\nExported by Ann, May 2024\n\n" + CLEAN, "header is on line 4"),
        ("Pain survey, May 2024\n" + CLEAN, "header is on line 2"),
        (CLEAN + ",,\n,,\n", "skipped 2 empty rows"),
        *(
            (CLEAN.replace(",,", f",{word},"), "taken as blanks")
            for word in ("NA", "N/A", "NaN", "NULL", " ?")
        ),
    ],
)
def test_the_user_is_told_what_was_assumed(save, content, message):
    with pytest.warns(pf.DataWarning, match=message):
        assert cells(pf.read_table(save(content))) == CELLS


def test_a_title_set_apart_above_one_column(save):
    with pytest.warns(pf.DataWarning, match="header is on line 3"):
        assert cells(pf.read_table(save("Survey 2024\n\npain\nNone\nMild\n"))) == {"pain": ["None", "Mild"]}


def test_none_is_a_state(save):
    fit = pf.BayesianNetworkEstimator([], estimate="ml").fit(save("pain\nNone\nNone\nMild\nSevere\n"))
    assert fit.model_.query("pain")["None"] == pytest.approx(0.5)


def test_declared_states_and_missing_overrule_the_blank_words(save):
    path = save("region,n\nNA,-9\nEU,1\n")
    assert cells(pf.read_table(path, {"region": ["NA", "EU"]}))["region"] == ["NA", "EU"]
    assert pf.BayesianNetwork([pf.CPT("region", ["NA", "EU"], [1, 0])]).logpmf(path).tolist() == [0, -np.inf]
    with pytest.warns(pf.DataWarning, match="'-9'"):
        assert cells(pf.read_table(path, missing=[-9])) == {"region": ["NA", "EU"], "n": [None, 1]}
    with pytest.raises(pf.DataError, match="every column"):
        pf.read_table(path, missing={"n": [-9]})


def test_nan_among_numbers_is_a_blank_but_codes_with_leading_zeros_are_text(save):
    with pytest.warns(pf.DataWarning, match="'nan'"):
        table = pf.read_table(save("n,code,element\n1.0,01,Na\nnan,1,K\n"))
    assert cells(table) == {"n": [1, None], "code": ["01", "1"], "element": ["Na", "K"]}


def test_labels_that_differ_in_case_stay_apart_unless_a_model_says_otherwise(save):
    path = save("Gene\nAa\nAA\n")
    with pytest.warns(pf.DataWarning, match="'AA', 'Aa' in 'Gene'"):
        assert pf.read_table(path).states["Gene"] == ("AA", "Aa")
    assert pf.BayesianNetwork([pf.CPT("gene", ["aa", "b"], [1, 0])]).logpmf(path).tolist() == [0, 0]


def test_rows_of_separators_are_data_where_every_column_has_gaps(save):
    assert len(pf.read_table(save("a,b\nx,\n,\n,y\n"))) == 3
    assert len(pf.read_table(save("a,b\nx,y\n,\n"), empty_rows="keep")) == 2


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_empty_lines_in_a_file_of_one_column_may_be_blanks(save, end):
    path = save('coin\nH\n\n""\nT\n\n'.replace("\n", end))
    assert cells(pf.read_table(path, empty_rows="keep")) == {"coin": ["H", None, None, "T", None]}
    with pytest.warns(pf.DataWarning, match="skipped 1 empty rows"):
        assert cells(pf.read_table(path)) == {"coin": ["H", None, "T"]}
    assert len(pf.read_table(save(f"coin{end}H{end}{end}"))) == 1


@pytest.mark.parametrize(
    "content", ["x\n1,5\n2\n-0,25\n", "x;y\n1,5;1\n2;1\n-0,25;1\n", 'x,y\n"1,5",1\n2,1\n"-0,25",1']
)
def test_decimal_commas(save, content):
    assert as_points(save(content), columns=["x"]).points().values.ravel().tolist() == [1.5, 2, -0.25]


def test_a_number_that_could_be_read_two_ways_needs_the_decimal_mark(save):
    path = save("x\ty\n1,234\t1\n")
    with pytest.raises(pf.DataError, match="'1,234'"):
        as_points(path)
    assert pf.read_table(path, decimal=".").states["x"] == (1234,)


def test_options_for_columns_headers_and_weights(save):
    assert cells(pf.read_table(save("0,0\n1,0\n"), header=False)) == {0: [0, 1], 1: [0, 0]}
    table = pf.read_table(
        save(gzip.compress(CLEAN.encode()), "t.csv.gz"), columns=["pain"], sample_weight="visits"
    )
    assert (table.variables, table.weights.tolist()) == (("pain",), CELLS["visits"])


@pytest.mark.parametrize(
    ("content", "line", "message"),
    [
        ('a,b\n"x\ny",1\n\nx\nx,1\n', 5, "has 1 cells"),
        ("a,b\nx,y,z\nx,y\n", 2, "has 3 cells"),
        ("a,b\nx,y,z\nu,v,w\nx,y,w\n", 2, "has 3 cells"),
        ("\na,b,a\n1,2,3\n", 2, "repeats the name 'a'"),
        ("a,b\nx,y\na,b\nx,y\n", 3, "header is repeated"),
        ("a,b\n" + "x,y\n" * 9 + "\ufeffa, b\n", 11, "header is repeated"),
        ('a,b\nx,y\nx,"y\nx,y\n', 3, "never closed"),
        ("a,\n" + "x,\n" * 300 + "x,y\n", 302, "no name"),
        ("", None, "no table"),
        (b"PK\x03\x04...", None, "workbook"),
        (b"PAR1\x15 and nothing else", None, "Parquet"),
    ],
    ids=range(11),
)
def test_a_faulty_file_is_refused_with_its_line(save, content, line, message):
    with pytest.raises(pf.FormatError, match=message) as caught:
        pf.read_table(save(content))
    assert caught.value.line == line


@pytest.mark.parametrize("seed", range(8))
def test_cuts_between_blocks_never_fall_inside_a_quoted_cell(save, monkeypatch, seed):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 23 + seed)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 500)
    pool = ["x", '5" disk', '"a,b"', '"line\n,""end"",\nz"', '""""', '"é\n,"', '",x"']
    rows = np.random.default_rng(seed).choice(pool, (60, 2))
    content = "a,b\r\n" + "".join(",".join(row) + "\r\n" for row in rows)
    wanted = list(zip(*list(csv.reader(io.StringIO(content, newline="")))[1:]))
    assert cells(pf.read_table(save(content))) == {"a": list(wanted[0]), "b": list(wanted[1])}
    with pytest.raises(pf.FormatError) as caught:
        pf.read_table(save(content + "1,2,3\r\n"))
    assert caught.value.line == content.count("\n") + 1


def test_damaged_files_give_a_table_or_one_of_our_errors(save):
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(300):
        raw = bytearray(CLEAN.encode()[: rng.integers(1, 80)])
        for _ in range(rng.integers(6)):
            raw[rng.integers(len(raw))] = rng.choice(list(b'",;\n\r \0\xff\x81.0'))
        with warnings.catch_warnings(action="ignore"):
            try:
                outcomes.add(type(pf.read_table(save(raw))))
            except (pf.FormatError, pf.DataError) as error:
                outcomes.add(type(error))
    assert outcomes >= {pf.Dataset, pf.FormatError}


def test_parquet_keeps_declared_categories_and_sorts_plain_text(tmp_path):
    frame = pd.DataFrame({"c": pd.Categorical(["a", "z"] * 50, ["z", "u", "a"]), "s": ["b", "NA"] * 50})
    frame.set_axis(np.arange(100) ** 2).to_parquet(tmp_path / "t.parquet", row_group_size=40)
    assert pf.read_table(tmp_path / "t.parquet").states == {"c": ("z", "u", "a"), "s": ("NA", "b")}


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.parquet"])
def test_what_is_written_is_read_back(tmp_path, name):
    labels = [
        "=1+1",
        "'=x",
        "@a",
        "-",
        "-5",
        "+ve",
        'say "hi"',
        "a,b;c\td",
        "two\nlines",
        "<b>é",
        "'tis",
        None,
    ]
    data = {"=name": labels, "n": [*range(-5, 6), None]}
    for table in data, pf.Dataset(data), {"=name": labels}:
        pf.write_table(table, tmp_path / name)
        assert cells(pf.read_table(tmp_path / name)) == cells(pf.Dataset(table))


def test_labels_stay_text_in_a_spreadsheet_and_numbers_keep_every_digit():
    out = io.BytesIO()
    pf.write_table(
        iter([{"=a": ["=cmd()"], "x": np.array([-0.1 - 0.2])}, {"=a": ["\t@b"], "x": [-np.inf]}]), out
    )
    assert out.getvalue() == b"'=a,x\n'=cmd(),-0.30000000000000004\n'@b,-inf\n"


def test_other_columns_pass_from_file_to_file_as_text(save):
    out = io.BytesIO()
    pf.write_table(pf.scan_table(save("id;x\n007;-1,5\n =a ;-2\n'=b;\nc,d;3\n")), out)
    assert out.getvalue() == b"""id,x\n007,-1.5\n'=a,-2\n'=b,\n"c,d",3\n"""


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(save, name):
    path = save("old", name)
    with pytest.raises(pf.DataError, match="columns change"):
        pf.write_table(iter([{"a": [1]}, {"b": [1]}]), path)
    assert (list(path.parent.iterdir()), path.read_text()) == ([path], "old")


def test_read_text_refuses_a_broken_or_oversized_archive(save, monkeypatch):
    packed = gzip.compress("é".encode() * 1000)
    assert text.read_text(save(packed, "m.gz")) == "é" * 1000
    with pytest.raises(pf.FormatError, match="gzip"):
        text.read_text(save(packed[:-9], "m.gz"))
    monkeypatch.setattr(text, "_SMALL_TEXT_BYTES", 101)
    assert text.read_text(save(packed, "m.gz")) == "é" * 1000
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 1999)
    with pytest.raises(pf.FormatError, match="limit"):
        text.read_text(save(packed, "m.gz"))


@pytest.mark.parametrize(
    "name", ["house-votes-84.csv", "mushroom.csv.gz", "coronary.csv", "sachs-observational.csv"]
)
def test_public_tables_read_as_pandas_reads_them(public_data, name):
    frame = pd.read_csv(public_data / "tables" / name, keep_default_na=False, na_values=[""])
    assert cells(pf.read_table(public_data / "tables" / name)) == cells(pf.Dataset(frame))
