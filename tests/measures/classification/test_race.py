"""Tests the sampling of race from name tables."""

import polars as pl
import pytest

from fairbios.errors import FairbiosError
from fairbios.measures.classification.race import estimate_race
from fairbios.resources.name_tables import NameTables


def sample_white_fraction(name, tables):
    bios = pl.DataFrame({"id": [str(index) for index in range(2000)], "name": name})
    return estimate_race(bios, tables, seed=0).codes.mean()


@pytest.fixture
def tables(tmp_path):
    (tmp_path / "firstnames.csv").write_text("firstname,obs,pctwhite\nODILE,9,80\nNA,9,0\n")
    surnames = "name,rank,pctwhite\nVARGA,1,20\nOKITE,2,100\nNULL,3,100\nHUSH,4,(S)\n"
    (tmp_path / "Names_2010Census.csv").write_text(surnames)
    return NameTables.from_directory(str(tmp_path))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Dr. Odile M. Várga Jr.", 0.5),
        ("Odile O'Kite", 0.9),
        ("Odile Hush", 0.8),
        ("Odile", 0.8),
        ("Zyx Varga", 0.2),
        ("Na Null", 0.5),
        ("Zyx Wvu", -1),
    ],
)
def test_race_is_sampled_from_the_mean_of_the_listed_fractions(tables, name, expected):
    assert sample_white_fraction(name, tables) == pytest.approx(expected, abs=0.03)


def test_public_name_tables_are_read(real_data):
    tables = NameTables.from_directory(str(real_data / "benchmarks"))
    assert tables.first_name_path.name == "tzioumis_prob_race_given_first_name.csv"
    first_name_row = pl.read_csv(tables.first_name_path).row(0, named=True)
    surname_row = pl.read_parquet(tables.surname_path).row(0, named=True)
    expected = (first_name_row["white"] + surname_row["pctwhite"] / 100) / 2
    white_fraction = sample_white_fraction(
        f"{first_name_row['name']} {surname_row['name']}".title(), tables
    )
    assert white_fraction == pytest.approx(expected, abs=0.03)


def test_missing_names_and_tables_are_reported(tables, tmp_path):
    with pytest.raises(FairbiosError, match="dataset has none"):
        sample_white_fraction(None, tables)
    tables.surname_path.unlink()
    with pytest.raises(FairbiosError, match=r"no table of surnames.*Names_2010Census"):
        NameTables.from_directory(str(tmp_path))
