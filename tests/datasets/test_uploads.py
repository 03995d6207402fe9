import bz2
import io
import tracemalloc
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optbench.datasets import Folders, load
from optbench.datasets.uploads import convert
from optbench.spec.catalog.datasets import UploadOptions
from optbench.spec.errors import SpecError
from optbench.spec.fields import Named

CLEAN = """\
town,mass,change,label
Zürich,1234.5,-0.25,cat
New York,2200.75,0.5,dog
Zürich,980,1.5,cat
Lyon,15000,-2,dog
Lyon,7,0,emu
"""
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")
FRAME = pd.read_csv(io.StringIO(CLEAN))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def upload(folder):
    def run(content, format="csv", max_bytes=10**6, **options):
        source, target = folder / "source", folder / "target"
        source.write_bytes(content.encode() if isinstance(content, str) else content)
        try:
            info = convert(
                source, target, "own", UploadOptions(format=format, **options), max_bytes
            )
        except SpecError:
            assert not target.exists()
            raise
        target.replace(folder / f"{info.content}.npz")
        return info

    return run


@pytest.fixture(scope="module")
def loaded(folder):
    def run(info, **options):
        choice = info.choose(Named(name="own", validation=0, **options))
        return load(choice, Folders(None, folder, folder))

    return run


def rows(data):
    return sorted(
        row for s in (data.train, data.test) for row in np.c_[s.inputs, s.targets].tolist()
    )


def npz(**arrays):
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def parquet(columns, **options):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def test_a_table_becomes_numbers_one_hot_categories_and_classes(upload, loaded):
    info = upload(CLEAN)
    assert (info.task, info.shape, info.outputs) == ("classification", (5,), 3)
    assert rows(loaded(info)) == [
        [0, 0, 1, 980, 1.5, 0],
        [0, 0, 1, 1234.5, -0.25, 0],
        [0, 1, 0, 2200.75, 0.5, 1],
        [1, 0, 0, 7, 0, 2],
        [1, 0, 0, 15000, -2, 1],
    ]


MESSY = {
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": SEMICOLONS,
    "grouped digits": SEMICOLONS.replace("15000", "15.000").replace("1234", "1\u202f234"),
    "quoted groups": CLEAN.replace("15000", '"15,000"'),
    "padded quotes": CLEAN.replace(",", ", ")
    .replace("cat", '"cat"')
    .replace("New York", '"New\r\nYork"'),
    "tabs": CLEAN.replace(",", "\t"),
    "titles": "sep=;\nAnimals, by label, 2024\n\nTarget:;label;;\n" + SEMICOLONS,
    "empty rows": "\n" + CLEAN.replace("cat\n", "cat\n\n,,,\n  \n"),
    "padding": CLEAN.replace(",", " , ").replace("label", "Label"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "row numbers": FRAME.to_csv(),
    "signs": CLEAN.replace("-0.25", "−25%").replace("980", "$980").replace(",0,", ",-0.0,"),
    "decomposed accents": CLEAN.replace("Zürich", unicodedata.normalize("NFD", "Zürich"), 1),
}


@pytest.mark.parametrize("name", MESSY)
def test_a_messy_table_has_the_content_of_the_clean_one(upload, name):
    assert upload(MESSY[name]).content == upload(CLEAN).content


def test_another_value_is_other_content(upload):
    assert upload(CLEAN.replace("980", "981")).content != upload(CLEAN).content


@pytest.mark.parametrize(
    "content",
    [
        FRAME.to_parquet(),
        FRAME.set_axis([5, 3, 9, 1, 2]).to_parquet(row_group_size=2),
        FRAME.astype(
            {"town": pd.CategoricalDtype(["Zürich", "7", "Lyon", "New York"])}
        ).to_parquet(),
        FRAME.astype(str).to_parquet(),
    ],
    ids=["plain", "index and row groups", "categories", "numbers as text"],
)
def test_parquet_has_the_content_of_the_same_csv(upload, content):
    assert upload(content, "parquet").content == upload(CLEAN).content


@given(
    st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 2)), min_size=2, max_size=6),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_numbers_keep_their_values_in_any_locale(upload, loaded, values, marks):
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    table = "x;label\n" + "".join(f"{cell};{i % 2}\n" for i, cell in enumerate(cells))
    assert [row[0] for row in rows(loaded(upload(table)))] == sorted(np.float32(values))


def test_options_settle_what_is_ambiguous(upload, loaded):
    table = "id;x;doors;price\n1;1.250;2;10\n2;2.500;5more;35\n"
    options = {"target": "Price", "task": "regression", "ignore": ["id"], "categorical": ["doors"]}
    assert rows(loaded(upload(table, decimal=",", **options)))[0][:3] == [1250, 1, 0]
    assert rows(loaded(upload(table, decimal=".", **options)))[0][:3] == [1.25, 1, 0]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("Title\n\n" + CLEAN.replace("980", "98O"), {}, "row 6, column 'mass': '98O' is not a"),
        (CLEAN.replace("dog\n", "dog\n \n").replace("980", ""), {}, "row 5, .*an empty cell"),
        (CLEAN.replace("980", "NaN"), {}, "row 4, column 'mass'"),
        (CLEAN.replace("980", "1e39"), {}, "row 4, column 'mass'.*finite"),
        (CLEAN.replace("emu", "N/A"), {}, "row 6, column 'label'"),
        (CLEAN.replace("emu", "Cat"), {}, "row 6, column 'label'.*spelled 'cat'"),
        (CLEAN.replace("emu", "cat."), {}, "row 6, column 'label'.*spelled 'cat'"),
        (CLEAN.replace("980", "9,80"), {}, "row 4 .* has 5 cells"),
        (CLEAN + "Total,1,2,3\n", {}, "row 7 is a total"),
        (SEMICOLONS.replace("1,5", "1.5"), {}, "row 4, column 'change'.*decimal mark"),
        ("x;label\n1.250;a\n2.500;b\n", {}, "row 2, column 'x'.*two ways"),
        ('x,label\n5,a\n"2,500",b\n', {}, "row 3, column 'x'.*two ways"),
        ("x,label\n2024-01-02,a\n2024-01-03,b\n", {}, "row 2, column 'x'"),
        ("x,,label\n1,,a\n2,3,b\n", {}, "row 3, .*no heading"),
        (CLEAN.replace("mass", "Id"), {}, "^ignore: column 'Id'"),
        (CLEAN.replace("label", "kind"), {}, "^target: .*'kind'"),
        (CLEAN, {"target": "lable"}, "^target: .*did you mean 'label'"),
        (CLEAN, {"ignore": ["label"]}, "^ignore: "),
        (CLEAN, {"task": "regression"}, "row 2, column 'label'"),
        (CLEAN, {"task": "language"}, "^task: "),
        ("x,label\n1,10\n2,35\n3,70\n", {}, "^task: "),
        ("x," * 999 + "label\n" + ("," * 999 + "a\n") * 300, {}, "over the limit"),
        ("x,label\n", {}, "at least two rows"),
        ("just words\n", {}, "header row"),
        ("", {}, "is empty"),
        (CLEAN.replace("emu", '"emu'), {}, "row 6: .*quotes"),
        (CLEAN.encode("cp1252"), {}, "UTF-8 text; give its `encoding`"),
        (CLEAN.encode("utf-16"), {}, "UTF-8"),
        ("x,label\n" + "".join(f"n{i},{i % 2}\n" for i in range(300)), {}, "300 different values"),
    ],
    ids=lambda value: repr(value)[-25:],
)
def test_a_bad_table_is_refused_with_the_place(upload, table, options, message):
    with pytest.raises(SpecError, match=message):
        upload(table, **options)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": [1.0, None], "label": [0, 1]}, "row 2, column 'x': an empty cell"),
        ({"x": [1, 2], "label": ["a", None]}, "row 2, column 'label': an empty cell"),
        ({"x": [[1], [2]], "label": [0, 1]}, "column 'x' holds neither"),
    ],
)
def test_bad_parquet_is_refused_with_the_place(upload, columns, message):
    with pytest.raises(SpecError, match=message):
        upload(parquet(columns), "parquet")


def test_parquet_text_whose_size_is_hidden_by_its_encoding_is_refused(upload):
    content = parquet(FRAME, use_dictionary=False, column_encoding={"town": "DELTA_BYTE_ARRAY"})
    with pytest.raises(SpecError, match="save it again"):
        upload(content, "parquet")


def test_arrays_keep_their_own_test_set(upload, loaded):
    images = np.arange(4, dtype=np.uint8)[:, None, None] + np.zeros((4, 5, 5), np.uint8)
    content = npz(X_train=images[:3], y_train=[0, 1, 1], test_images=images[3:], test_labels=[0])
    data = loaded(upload(content, "npz"))
    assert (data.train.inputs.shape, data.train.inputs.dtype) == ((3, 1, 5, 5), np.uint8)
    assert (data.test.inputs == 3).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [1, 2], "y": np.array([0, {}], object)}, "not an npz file of plain numbers"),
        ({"x": [1, 2], "y": [0, 1], "x_test": [1]}, "lacks inputs or targets"),
        ({"x": [1, 2], "y": [0, 1], "x_val": [1]}, "lacks inputs or targets"),
        ({"x": [1, 2], "y": [0, 1], "weights": [1]}, "holds an array 'weights'"),
    ],
)
def test_pickles_and_arrays_without_a_role_are_refused(upload, arrays, message):
    with pytest.raises(SpecError, match=message):
        upload(npz(**arrays), "npz")


def test_an_array_that_claims_more_than_it_holds_is_refused(upload):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in "x.npy", "y.npy":
            with archive.open(name, "w") as file:
                header = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
                np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(SpecError, match="not an npz file"):
        upload(buffer.getvalue(), "npz")


@pytest.mark.parametrize("format", ["npz", "parquet", "csv", "text"])
def test_the_limit_is_enforced_before_anything_is_expanded(upload, format):
    zeros = np.zeros(10**6)
    content = {
        "npz": lambda: npz(x=zeros, y=zeros),
        "parquet": lambda: parquet({"x": zeros, "label": zeros}),
        "csv": lambda: "x,label\n" + "".join(f"n{i % 250},{i % 2}\n" for i in range(8000)),
        "text": lambda: b"ab" * 10**6,
    }[format]()
    upload(CLEAN)  # so that imports are not measured
    tracemalloc.start()
    try:
        with pytest.raises(SpecError, match="over the limit of 1,000,000"):
            upload(content, format)
        assert tracemalloc.get_traced_memory()[1] < 4_000_000
    finally:
        tracemalloc.stop()


def test_one_long_string_in_every_parquet_row_is_held_once(upload):
    notes = pa.DictionaryArray.from_arrays(np.zeros(50_000, np.int32), ["x" * 10_000])
    content = parquet({"note": notes, "label": np.arange(50_000) % 2}, store_schema=False)
    before = pa.default_memory_pool().total_bytes_allocated()
    assert upload(content, "parquet").shape == (1,)
    assert pa.default_memory_pool().total_bytes_allocated() - before < 50_000_000


def test_text_is_the_same_from_any_editor(upload, loaded):
    text = "abc é\n" * 20
    info = upload(text, "text")
    assert (info.task, info.outputs, info.train_size, info.test_size) == ("language", 6, 108, 12)
    assert loaded(info, context=6).train.inputs[0].tolist() == [2, 3, 4, 1, 5, 0]
    saved = "\ufeff" + unicodedata.normalize("NFD", text).replace("\n", "\r\n").rstrip()
    assert upload(saved, "text").content == info.content


def test_an_option_of_another_format_is_refused(upload):
    with pytest.raises(SpecError, match=r"^target: does not apply"):
        upload("some text, and more", "text", target="x")


SAMPLES = {"csv": CLEAN.encode(), "parquet": FRAME.to_parquet(), "npz": npz(x=[1, 2], y=[0, 1])}
SAMPLES["libsvm"] = b"1 1:0.5 2:1\n-1 2:3\n1 1:2\n"


@pytest.mark.parametrize("format", SAMPLES)
@given(place=st.floats(0, 1), junk=st.binary(max_size=3), cut=st.integers(0, 3))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(upload, format, place, junk, cut):
    content = SAMPLES[format]
    at = int(place * len(content))
    try:
        info = upload(content[:at] + junk + content[at + cut :], format)
    except SpecError:
        return
    assert info.train_size + info.test_size >= 2


@pytest.mark.parametrize("spelling", ["Cat", "cat\0", "c\u200bat", "\ufeffcat", "ca\xadt"])
def test_a_class_that_looks_like_another_is_refused_with_both_spellings(upload, spelling):
    with pytest.raises(SpecError) as refusal:
        upload(CLEAN.replace("cat", spelling, 1))
    assert f"row 4, column 'label': 'cat' is also spelled {spelling!r};" in str(refusal.value)


def test_the_reply_names_the_columns_that_were_used(upload):
    info = upload(FRAME.to_csv(), ignore=["mass"])
    assert (info.target, info.features) == ("label", ["town", "change"])


@pytest.mark.parametrize("target", ["cat", "dog", "1234.5", None])
def test_a_first_row_of_data_is_not_taken_for_a_header(upload, target):
    with pytest.raises(SpecError, match="`header: false`"):
        upload(CLEAN.partition("\n")[2], target=target)


@pytest.mark.parametrize("table", [CLEAN, SEMICOLONS, MESSY["empty last column"]])
def test_without_a_header_columns_are_numbered_and_every_row_is_an_example(upload, table):
    info = upload(table.partition("\n")[2], header=False, target="4")
    assert info.content == upload(CLEAN).content


def test_a_header_of_numbers_is_believed_when_it_is_declared(upload):
    table = FRAME.set_axis(range(4), axis=1).to_csv(index=False)
    assert upload(table, header=True, target="3").content == upload(CLEAN).content


def sorted_by_label(column):
    noise = np.random.default_rng(0).normal(size=len(column))
    return pd.DataFrame({"it": column, "noise": noise, "label": sorted(noise > 0)})


ROW_NAMES = {
    "counted": np.arange(1, 9),
    "in tens, past float32": 10**9 + 10 * np.arange(60),
    "shuffled": np.random.default_rng(0).permutation(60),
    "with rows left out": np.random.default_rng(0).choice(900, 300, replace=False),
    "as text": [f"P{number:03}" for number in range(60)],
}


@pytest.mark.parametrize("name", ROW_NAMES)
def test_a_column_that_names_rows_is_refused_until_it_is_ignored_or_kept(upload, name):
    indexed = sorted_by_label(ROW_NAMES[name]).set_index("it")
    for format, content in ("csv", indexed.to_csv()), ("parquet", indexed.to_parquet(index=True)):
        with pytest.raises(SpecError, match=r"^ignore: column 'it' only names rows.*`keep`"):
            upload(content, format)
        assert upload(content, format, ignore=["it"]).features == ["noise"]
        assert "it" in upload(content, format, keep=["it"]).features


@pytest.mark.parametrize("rows", [8, 60, 1000])
def test_measured_whole_numbers_that_happen_to_differ_are_features(upload, rows):
    prices = np.random.default_rng(rows).choice(10**7, rows, replace=False)
    assert upload(sorted_by_label(prices).to_csv(index=False)).features == ["it", "noise"]


@pytest.mark.parametrize("form", ["%b %d, %Y", "%B %Y", "%a %H:%M", "%b %d, %y", "Q1 %Y"])
def test_dates_in_words_are_no_categories(upload, form):
    dates = [*pd.date_range("2020-01-01", periods=9, freq="40D").strftime(form)] * 10
    with pytest.raises(SpecError, match=r"row 2, column 'it'.*`ignore`"):
        upload(sorted_by_label([*dates, "N/A"]).to_csv(index=False))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "UTF8"])
def test_a_file_in_a_named_encoding_has_the_same_content(upload, encoding):
    for format, text in ("csv", CLEAN), ("text", "Grüße aus Zürich"):
        named = upload(text.encode(encoding), format, encoding=encoding)
        assert named.content == upload(text, format).content


@pytest.mark.parametrize("encoding", ["klingon", "zlib", "rot13"])
def test_what_is_no_text_encoding_is_refused(encoding):
    with pytest.raises(ValueError, match="no text encoding"):
        UploadOptions(format="csv", encoding=encoding)


def test_arrays_keep_their_own_validation_set(upload, folder):
    content = npz(
        x_train=np.zeros(20), y_train=np.arange(20) % 2, x_val=np.ones(3), y_val=[0, 1, 1]
    )
    info = upload(content, "npz")
    choice = info.choose(Named(name="own"))
    data = load(choice, Folders(None, folder, folder))
    assert (len(data.train), len(data.test), choice.validation_size) == (16, 4, 3)
    assert data.validation.inputs.tolist() == [[1]] * 3
    assert info.choose(choice.written()) == choice


SPARSE = "+1 1:0.1 3:-2\n\n# note\n-1 2:1e3\n-1 1:7 # too\n+1 3:0.5\n-1\n"


@pytest.mark.parametrize(
    "content",
    [SPARSE, "\ufeff" + SPARSE.replace("\n", " \r\n"), bz2.compress(SPARSE.encode())],
    ids=["plain", "from Windows", "bz2"],
)
def test_libsvm_lines_become_examples_in_full_precision(upload, loaded, content):
    assert rows(loaded(upload(content, "libsvm"))) == [
        [0, 0, 0, 0],
        [0, 0, 0.5, 1],
        [0, 1000, 0, 0],
        [0.1, 0, -2, 1],
        [7, 0, 0, 0],
    ]


@pytest.mark.parametrize(
    "line",
    ["-1 2:", "-1 2", "-1 2:1,5", "yes 2:1", "-1 3:1 2:1", "-1 2:1 2:1", "-1 2:nan", "inf 2:1"],
)
@pytest.mark.parametrize(("replaced", "number"), [("-1 2:1e3", 4), ("-1\n", 7)])
def test_a_malformed_libsvm_line_is_refused_by_number(upload, line, replaced, number):
    with pytest.raises(SpecError, match=f"^file: line {number} "):
        upload(SPARSE.replace(replaced, line), "libsvm")


@pytest.mark.parametrize("content", [SPARSE, CLEAN.replace(",", "\t"), "cat,pet\nemu,wild\n" * 3])
def test_rows_of_data_are_no_corpus_unless_that_is_asked_for(upload, content):
    with pytest.raises(SpecError, match="`format: libsvm` or `format: csv`"):
        upload(content, "text")
    assert upload(content, "text", task="language").outputs == len(set(content))


def test_a_wide_libsvm_file_stays_sparse_with_each_row_beside_its_label(upload, loaded):
    lines = "".join(f"{row % 2} {row + 1}:{row + 0.5} 2000000:1\n" for row in range(50))
    info = upload(lines, "libsvm")
    train = loaded(info, test_size=0).train
    assert (train.inputs.shape, train.inputs.nnz) == ((50, 2_000_000), 100)
    columns = train.inputs.indices[::2]
    assert sorted(columns) == [*range(50)] != [*columns]
    assert (train.inputs.data[::2] == columns + 0.5).all()
    assert (train.targets == columns % 2).all()
    with pytest.raises(SpecError, match=r"^standardize: "):
        loaded(info, standardize=True)


@pytest.mark.parametrize("stray", ["**dog**", "<b>dog</b>", "\x1b[32mdog", "d\tog", "dgo"])
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_stray_label_makes_no_class_of_its_own_unless_declared(upload, format, stray):
    frame = pd.DataFrame({"x": 0.5, "label": ["cat", "dog"] * 5 + [stray]})
    content = frame.to_parquet() if format == "parquet" else frame.to_csv()
    row = 11 if format == "parquet" else 12
    with pytest.raises(SpecError, match=f"row {row}, column 'label'.* is alone in its class"):
        upload(content, format)
    assert upload(content, format, categorical=["label"]).outputs == 3
