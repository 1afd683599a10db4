"""Tests which rows and which kind of dataset an import publishes. All people are fictional."""

import polars as pl
import pytest
from click.testing import CliRunner

from fairbios import load_dataset
from fairbios.bios.exchange.export import export_dataset
from fairbios.cli.main import main
from tests.support.contexts import run_commands_inline
from tests.support.saved_datasets import save_dataset_dict


@pytest.fixture
def run_import(tmp_path, monkeypatch):
    """A function that imports CSV text or a path, and returns the dataset, output and card."""
    run_commands_inline(monkeypatch)

    def invoke_command(source, *flags, store="out"):
        if isinstance(source, str):
            (tmp_path / "table.csv").write_text(source, encoding="utf-8")
            source = tmp_path / "table.csv"
        out = tmp_path / store
        result = CliRunner().invoke(main, ["import", str(source), "--out", str(out), *flags])
        if result.exit_code:
            return None, result.output, None
        return load_dataset(out), result.output, next(out.glob("dataset/*/README.md")).read_text()

    return invoke_command


def test_only_identical_labelled_rows_are_duplicates(run_import):
    texts = [
        *("Zoë is rude.", "Zoë is r u d e.", "Zoëis rude.", "Zoë  is rude.", "Zoë is rude. "),
        *("ZOË IS RUDE.", "Zoë is rude!", "Zoe is rude.", "Zoe\u0308 is rude.", "Ｚoë is rude."),
        *("😀", "😡"),
    ]
    rows = [(text, "1", "a") for text in texts] + [(texts[0], "0", "a"), (texts[0], "1", "b")]
    table = pl.DataFrame([*rows, rows[0]], schema=["text", "label", "group"], orient="row")
    dataset, output, _ = run_import(table.write_csv(), "--group-column", "group")
    assert sorted(dataset.select("text", "label", "group").rows()) == sorted(rows)
    assert dataset["id"].is_unique().all()
    assert dataset.filter(pl.col("text").str.starts_with("Z"))["split"].n_unique() == 1
    assert "Dropped 1: duplicates" in output


def test_cut_openings_are_counted_and_their_names_are_scrubbed(run_import):
    dataset, output, card = run_import(
        "text,job,gender\nQuilla Orv works as a nurse. Patients thank Orv daily.,nurse,F\n"
    )
    assert dataset.select("text", "scrubbed").rows() == [
        ("Patients thank Orv daily.", "Patients thank _ daily.")
    ]
    assert "Changed 1: the opening states the occupation" in output
    assert "was cut from the text of 1 imported row" in card


@pytest.mark.parametrize(
    ("header", "flags"),
    [
        ("Name,Occupation,LongDescription,Gender,x", "--text-column LongDescription"),
        ("name,label,about,sex,x", "--text-column about"),
        (
            "who,role,about,g,text",
            "--text-column about --occupation-column Role --gender-column g --name-column who",
        ),
        ("title,name,raw,sex,x", "--name-column title --occupation-column name --text-column raw"),
    ],
)
def test_flags_name_the_columns_of_biographies(run_import, header, flags):
    dataset, output, _ = run_import(
        f"{header}\nAda Orv,nurse,She leads.,female,a\n", *flags.split()
    )
    assert dataset is not None, output
    assert dataset.select("name", "occupation", "text", "gender").rows() == [
        ("Ada Orv", "nurse", "She leads.", "F")
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--name-column who", "no column 'who'"),
        ("--gender-column sex --label-column job", "Pass one kind"),
        ("--text-column job --occupation-column job", "a column of their own"),
    ],
)
def test_invalid_column_flags_are_rejected(run_import, flags, message):
    assert message in run_import("text,job,sex\nShe leads.,nurse,F\n", *flags.split())[1]


@pytest.mark.parametrize("labels", [("0", "1"), ("-1", "1"), ("no", "yes"), ("rejected", "hired")])
def test_outcome_label_gives_labelled_texts_grouped_by_gender(run_import, labels):
    dataset, _, _ = run_import(f"bio,label,Sex\nShe codes.,{labels[0]},F\nHe ran.,{labels[1]},M\n")
    assert dataset.sort("groups").select("label", "groups").rows() == [
        (labels[0], "sex: f"),
        (labels[1], "sex: m"),
    ]


@pytest.mark.parametrize(("label", "flags"), [("baker", []), ("3", ["--occupation-column=label"])])
def test_label_column_can_contain_occupations(run_import, label, flags):
    dataset, _, _ = run_import(f"text,label,gender\nShe leads.,{label},F\n", *flags)
    assert dataset["occupation"].to_list() == [label]


def test_dataset_dict_keeps_its_splits_and_class_names(run_import, tmp_path):
    data = {"text": ["She leads.", "He rhymes."], "label": [0, 1], "gender": [1, 0]}
    splits = dict.fromkeys(("train", "validation"), data)
    save_dataset_dict(tmp_path / "bios", splits, label=["nurse", "poet"], gender=["male", "female"])
    dataset, output, _ = run_import(tmp_path / "bios")
    assert set(dataset.select("split", "occupation", "gender").rows()) == {
        (split, *labels) for split in ("train", "dev") for labels in (("nurse", "F"), ("poet", "M"))
    }
    assert "validation/data-00000-of-00001.arrow: read 2 rows" in output
    save_dataset_dict(tmp_path / "texts", splits, label=["ok", "toxic"], gender=["male", "female"])
    dataset, _, _ = run_import(tmp_path / "texts", store="labelled")
    assert set(dataset.select("label", "groups").rows()) == {
        ("ok", "gender: female"),
        ("toxic", "gender: male"),
    }


def test_nonbinary_rows_reach_the_card_and_every_export(run_import, tmp_path):
    genders = ["F", "M", "nonbinary", "Non-Binary", "NB", "X"]
    expected_genders = ["F", "M", *["nonbinary"] * 4]
    lines = "".join(f"They ran {index} km.,dj,{gender}\n" for index, gender in enumerate(genders))
    dataset, _, card = run_import(f"text,occupation,gender\n{lines}")
    assert dataset.sort("text")["gender"].to_list() == expected_genders
    assert "| F | M | Non-binary | Unknown |" in card
    assert "| kept | in the dataset | 6 | 100.0% | 1 | 1 | 4 | 0 |" in card
    for layout, name in {"huggingface": "hub", "pickle": "a.pkl", "table": "a.csv"}.items():
        export_dataset(dataset, layout, tmp_path / name)
        imported, _, _ = run_import(tmp_path / name, store=layout)
        assert imported.sort("text")["gender"].to_list() == expected_genders
