"""Labels are matched through the column of file names, and never by the order of the rows."""

import unicodedata

import numpy as np
import pytest

from systolix_model.load.inputs.labels import read_labels
from systolix_model.support.errors import SystolixError

LABELS = np.random.default_rng(0).permutation(12).tolist()
ROW_ORDER = sorted(range(12), key=str)


def read_table(directory, heading, row_format, has_files=True):
    rows = [row_format.format(row=row, n=n, label=LABELS[n]) for row, n in enumerate(ROW_ORDER)]
    (directory / "labels.csv").write_text("\n".join([heading, *rows]))
    files = [directory / "images" / f"{n}.png" for n in range(12)] if has_files else None
    return read_labels(directory / "labels.csv", 12, files).tolist()


@pytest.mark.parametrize(
    ("heading", "row_format"),
    [
        ("photo,label,split", "{n}.png,{label},test"),
        ("split;Label;Datei", "test;{label};C:\\data\\images\\{n}.png"),
        (",uri,label", "{row},images/{n}.png,{label}"),
        ("image_id,uri,label", "{row},{n}.png,{label}"),
        ("name,uri,label", "cat,{n}.png,{label}"),
        ("id,label,split", "{n},{label},test"),
        (",file,label", "{row},{n},{label}"),
        ("mask,photo,label", "masks/{n}.png,images/{n}.png,{label}"),
        ("digit,photo", "{label},{n}.png"),
        ("", "{label} {n}.png"),
        ("", "{n}.png,{label},,"),
        ("", "{n},{label}"),
    ],
)
def test_file_column_is_found_by_contents(tmp_path, heading, row_format):
    assert read_table(tmp_path, heading, row_format) == LABELS


@pytest.mark.parametrize(
    ("heading", "row_format", "message"),
    [
        ("label,split,note", "{label},test,x", "no column holds the images' file names"),
        (",photo,label", "{row},{n}.jpg,{label}", "no column holds the images' file names"),
        ("photo,label", ",{label}", "no column holds the images' file names"),
        ("photo,digit", ",{label}", "'' is not a class number"),
        ("row,id,label", "{row},{n},{label}", "columns 1 and 2 both match"),
        ("photo,fold,digit", "{n}.png,1,{label}", "head that of the class numbers 'label'"),
    ],
)
def test_unmatched_or_ambiguous_table_is_rejected(tmp_path, heading, row_format, message):
    with pytest.raises(SystolixError, match=message):
        read_table(tmp_path, heading, row_format)


def test_array_takes_row_order_unless_table_names_images(tmp_path):
    expected = [LABELS[n] for n in ROW_ORDER]
    assert read_table(tmp_path, ",label", "{row},{label}", has_files=False) == expected
    with pytest.raises(SystolixError, match="an array have no names"):
        read_table(tmp_path, "photo,label", "{n}.png,{label}", has_files=False)


@pytest.mark.parametrize(("table_form", "file_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_names_match_in_either_unicode_form(tmp_path, table_form, file_form):
    names = ["été/한.png", "hôtel/한.png"]
    text = unicodedata.normalize(table_form, f"{names[1]},5\n{names[0]},3\n")
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    files = [tmp_path / unicodedata.normalize(file_form, name) for name in names]
    assert read_labels(tmp_path / "labels.csv", 2, files).tolist() == [3, 5]


@pytest.mark.parametrize("first_index", [0, 1])
def test_array_rejects_rows_out_of_index_order(tmp_path, first_index):
    path = tmp_path / "labels.csv"
    rows = [f"{index + first_index},{label}" for index, label in enumerate(LABELS)]
    path.write_text("\n".join(["id,digit", *rows]))
    assert read_labels(path, 12).tolist() == LABELS
    path.write_text("\n".join(["id,digit", *(rows[index] for index in ROW_ORDER)]))
    with pytest.raises(SystolixError, match="column 1 numbers the samples out of order"):
        read_labels(path, 12)


def test_array_rejects_two_columns_of_class_numbers_without_heading(tmp_path):
    path = tmp_path / "labels.csv"
    path.write_text("digit,fold\n7,0\n2,0\n7,1\n")
    with pytest.raises(SystolixError, match="either column could be the labels"):
        read_labels(path, 3)
    path.write_text("label,fold\n7,0\n2,0\n7,1\n")
    assert read_labels(path, 3).tolist() == [7, 2, 7]
