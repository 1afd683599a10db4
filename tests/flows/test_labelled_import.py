"""Every text and group here is fictional."""

import polars as pl
import pytest
from click.testing import CliRunner

from fairbios import load_dataset
from fairbios.cli.main import main
from fairbios.errors import FairbiosError
from fairbios.flows.import_tables import run_import_stages
from fairbios.flows.remove import run_remove_stages
from fairbios.settings import Settings
from tests.support.contexts import InlineContext
from tests.support.labelled_texts import import_comments

TABLE_CSV = """id,comment_text,toxic,name
1,Zorbs and lunar quills are vile.,1,ann
2,"Zorbing is fun, says Jo Doe.",0,ann
3,Mail the quill at q@example.org,0,bo
4,Unrated.,,bo
"""
EXPECTED_ROWS = [
    ("Mail the quill at [email]", "0", "people: quill"),
    ("Zorbing is fun, says Jo Doe.", "0", None),
    ("Zorbs and lunar quills are vile.", "1", "creed: lunar | people: quill | people: zorb"),
]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def read_rows(out):
    return load_dataset(out).select("text", "label", "groups").sort("text").rows()


@pytest.mark.parametrize(
    "table",
    [
        TABLE_CSV,
        "\ufeffMy export\r\n\r\n" + TABLE_CSV.replace("\n", "\r\n"),
        TABLE_CSV.replace("comment_text,toxic", "Comment Text,TOXIC"),
        TABLE_CSV.replace(",1,", ",1.0,").replace(",,", ",NA,"),
        TABLE_CSV.replace(",1,", ',"0,5",').replace(",0,", ",0.49,"),
        pl.read_csv(TABLE_CSV.encode()).write_csv(separator=";"),
    ],
)
def test_csv_dialects_give_the_same_rows(table, out):
    import_comments(table, out)
    assert read_rows(out) == EXPECTED_ROWS


def test_dataset_and_card_use_labelled_text_terms(out):
    version = import_comments(TABLE_CSV, out)
    standard_columns = ["id", "split", "label", "groups", "text", "url"]
    assert load_dataset(out).columns == [*standard_columns, "source_id", "source_name"]
    card = (out / str(version) / "README.md").read_text()
    assert "| `people: quill` | 2 | 50.0% | 50.0% |" in card
    assert "| no_label | 1 | 25.0% |" in card
    assert not any(word in card.lower() for word in ("biograph", "occupation", "female"))


def test_labelled_texts_are_detected_and_default_to_dixon_terms(out, tmp_path):
    (tmp_path / "dixon").mkdir()
    (tmp_path / "dixon/words.csv").write_text(
        "type,subtype,connotation,word\nidentity,people,neutral,quill\nidentity,people,toxic,zorbs\n"
    )
    import_comments(TABLE_CSV, out, terms=None, data=str(tmp_path))
    assert [groups for *_, groups in read_rows(out)] == ["people: quill", None, None]


def test_terms_match_in_any_unicode_normal_form(out):
    terms = "term,attribute\nzo\u0308rb,cre\u0301do\nquïll,crédo\n"
    import_comments("text,label\nA zörb and a qui\u0308ll.,1\n", out, terms)
    assert read_rows(out) == [("A zörb and a quïll.", "1", "crédo: quïll | crédo: zörb")]


def test_explicit_columns_and_group_column(out):
    table = "Post,label,Mood,Gender\nHi,a,None,Female\nHi,a,none,M\nOh,a,-1,NA\nAh,a,1,female\n"
    import_comments(
        table, out, None, text_column="post", label_column="MOOD", group_columns=["gender"]
    )
    assert set(read_rows(out)) == {
        ("Ah", "1", "gender: female"),
        ("Hi", "none", "gender: female"),
        ("Hi", "none", "gender: m"),
        ("Oh", "-1", None),
    }


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        ("text,occupation,label\nHi,dj,1\n", {"terms": None}, "no column 'gender'"),
        ("comment,score\nHi,1\n", {"terms": None}, "no column 'label'.*--label-column"),
        ('text,toxic\nHi,1\n"Oh,0\n', {"terms": None}, "not valid CSV"),
        ("text,toxic\nHi,0.5\nOh,2.5\n", {}, "not only shares from 0 to 1 .row 3: '2.5'"),
        (TABLE_CSV, {"group_columns": ["region"]}, "no column 'region'"),
        (TABLE_CSV, {"group_columns": ["toxic"]}, "a column of their own"),
        (TABLE_CSV, {"terms": "term,group\nzorb,a\nZorb,b\n"}, "is in two groups"),
        (
            TABLE_CSV,
            {"terms": "term,attribute\nzorb,name\n", "group_columns": ["name"]},
            "Rename one",
        ),
    ],
)
def test_invalid_input_error_names_the_cause(table, settings, message, out):
    with pytest.raises(FairbiosError, match=message):
        import_comments(table, out, **settings)


def test_biographies_and_labelled_texts_cannot_be_mixed(out, tmp_path):
    (tmp_path / "a.csv").write_text("text,occupation,gender\nShe spins.,dj,F\n")
    (tmp_path / "b.csv").write_text(TABLE_CSV)
    with pytest.raises(FairbiosError, match=r"a\.csv contains biographies, and b\.csv labelled"):
        run_import_stages(InlineContext(Settings(out=str(out), sources=[str(tmp_path / "*.csv")])))


def test_removed_person_is_deleted_from_every_version(out, tmp_path):
    first_version = import_comments(TABLE_CSV.replace("Jo Doe", "Jo Doe too"), out)
    import_comments(TABLE_CSV, out)
    (removals_path := tmp_path / "removals.txt").write_text("Jo Doe\n")
    run_remove_stages(InlineContext(Settings(out=str(out), removal_list=str(removals_path))))
    assert read_rows(out) == [EXPECTED_ROWS[0], EXPECTED_ROWS[2]]
    assert not (out / str(first_version)).exists()


def test_export_rejects_pickle_and_writes_anonymous_columns(out, tmp_path):
    import_comments(TABLE_CSV, out)
    command = ["export", str(out), "--out", str(tmp_path / "x.csv"), "--format"]
    assert "is for biographies" in CliRunner().invoke(main, [*command, "pickle"]).output
    CliRunner().invoke(main, [*command, "anonymous"])
    assert pl.read_csv(tmp_path / "x.csv").columns == ["split", "label", "groups"]
