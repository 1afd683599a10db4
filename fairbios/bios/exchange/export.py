"""Exports a dataset in the published layouts, as one table, or without personal data."""

import json
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import polars as pl

from fairbios.bios.exchange.layouts import GENDER_CODES, list_published_occupations
from fairbios.bios.schema import CARD_FILE, NONBINARY_GENDER, SPLITS
from fairbios.errors import FairbiosError, make_unknown_name_error
from fairbios.tables.class_labels import FEATURES_METADATA_KEY
from fairbios.tables.markdown import format_code_span
from fairbios.tables.write import get_table_suffix, write_table

# An allowlist. It omits `id`, a hash that anyone with the source page could recompute.
ANONYMOUS_COLUMNS = ("split", "occupation", "gender", "name_form", "crawl")
ANONYMOUS_LABELLED_COLUMNS = ("split", "label", "groups")
EXPORT_SIGNATURE = "Exported by fairbios in the layout of `LabHC/bias_in_bios`."
HUB_FILES = {split: f"data/{split}-00000-of-00001.parquet" for split in SPLITS}


def export_dataset(
    dataset: pl.DataFrame, layout: str, target: Path, *, overwrite: bool = False
) -> list[str]:
    """Write `dataset` to `target` atomically.

    Args:
        dataset: The rows to export.
        layout: A key of `LAYOUT_WRITERS`.
        target: The output file, or the output directory for "huggingface".
        overwrite: Whether to replace an existing file or a previous export's directory.

    Returns:
        Notes on the export, to show to the user.

    Raises:
        FairbiosError: If `layout` is unknown or does not fit `dataset`, or `target` must not be
            replaced.
    """
    if layout not in LAYOUT_WRITERS:
        raise make_unknown_name_error("format", layout, LAYOUT_WRITERS)
    if "occupation" not in dataset and layout not in ("table", "anonymous"):
        raise FairbiosError(f"The format {layout} is for biographies. Pass --format table.")
    target = target.resolve()
    _check_target(target, layout, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Stage on the target's file system, so that the last step is a rename.
    with tempfile.TemporaryDirectory(prefix=".fairbios-", dir=target.parent) as directory:
        staged_path = Path(directory, target.name)
        notes = LAYOUT_WRITERS[layout](dataset, staged_path)
        _check_target(target, layout, overwrite)
        if target.is_dir():
            target.rename(Path(directory, f"{target.name}.old"))
        staged_path.replace(target)
    return notes


def _check_target(target: Path, layout: str, overwrite: bool) -> None:
    if layout in ("table", "anonymous"):
        get_table_suffix(target.name)
    if not target.exists():
        return
    if target.is_dir() != (layout == "huggingface"):
        kind = "directory" if layout == "huggingface" else "file"
        raise FairbiosError(f"The format {layout} writes a {kind}, but {target} is not a {kind}.")
    if target.is_dir():
        export_paths = {"data", CARD_FILE, *HUB_FILES.values()}
        existing_paths = (path.relative_to(target).as_posix() for path in target.rglob("*"))
        if unexpected_path := next(
            (name for name in existing_paths if name not in export_paths), None
        ):
            raise FairbiosError(
                f"{target} contains other files, such as {unexpected_path}. Pass a new directory."
            )
        if not any(target.iterdir()):
            return
        card = target / CARD_FILE
        if not card.is_file() or EXPORT_SIGNATURE.encode() not in card.read_bytes():
            raise FairbiosError(
                f"{target} has no {CARD_FILE} from a previous export. Pass a new directory."
            )
    if not overwrite:
        raise FairbiosError(f"{target} already exists. Pass another path, or --overwrite.")


def _write_huggingface(dataset: pl.DataFrame, directory: Path) -> list[str]:
    published_occupations = list_published_occupations()
    custom_occupations = sorted(set(dataset["occupation"].unique()) - set(published_occupations))
    occupations = published_occupations + custom_occupations
    has_nonbinary = NONBINARY_GENDER in dataset["gender"]
    genders = [*GENDER_CODES, NONBINARY_GENDER]
    table = dataset.select(
        "split",
        hard_text="text",
        profession=pl.col("occupation").cast(pl.Enum(occupations)).to_physical().cast(pl.Int64),
        gender=pl.col("gender").cast(pl.Enum(genders)).to_physical().cast(pl.Int64),
    )
    features, notes = {}, []
    if custom_occupations:
        features["profession"] = {"names": occupations, "_type": "ClassLabel"}
        notes.append(
            f"Occupations outside the published {len(published_occupations)} have the codes from "
            f"{len(published_occupations)} on. {CARD_FILE} and the Parquet metadata list them."
        )
    if has_nonbinary:
        features["gender"] = {"names": genders, "_type": "ClassLabel"}
        notes.append("Non-binary people have the gender code 2, which the published dataset lacks.")
    metadata = (
        {FEATURES_METADATA_KEY: json.dumps({"info": {"features": features}})} if features else None
    )
    # The `datasets` library rejects empty splits.
    files = {split: name for split, name in HUB_FILES.items() if split in table["split"]}
    (directory / "data").mkdir(parents=True)
    for split, name in files.items():
        table.filter(split=split).drop("split").write_parquet(directory / name, metadata=metadata)
    card = _render_hub_card(files, occupations, has_nonbinary)
    (directory / CARD_FILE).write_text(card, encoding="utf-8")
    return notes


def _render_hub_card(files: dict[str, str], occupations: list[str], has_nonbinary: bool) -> str:
    gender_codes = (
        "0 for male, 1 for female and 2 for non-binary"
        if has_nonbinary
        else "0 for male and 1 for female"
    )
    return "\n".join(
        [
            "---\nconfigs:\n- config_name: default\n  data_files:",
            *(f"  - split: {split}\n    path: {name}" for split, name in files.items()),
            f"---\n\n# Biographies\n\n{EXPORT_SIGNATURE}",
            f"`gender` is {gender_codes}.\n\n| `profession` | Occupation |\n|---|---|",
            *(f"| {code} | {format_code_span(name)} |" for code, name in enumerate(occupations)),
            "",
        ]
    )


def _write_pickle(dataset: pl.DataFrame, path: Path) -> list[str]:
    with path.open("wb") as file:
        pickle.dump(list(map(_to_biosbias_record, dataset.iter_rows(named=True))), file, protocol=4)
    return ["This layout omits the splits and any extra columns."]


def _to_biosbias_record(row: dict[str, Any]) -> dict[str, Any]:
    raw = row["raw"] if (row["raw"] or "").endswith(row["text"]) else row["text"]
    first_name, *other_names = (row["name"] or "").split() or [""]
    return {
        "path": row["file"] or "",
        "raw": raw,
        "name": (first_name, " ".join(other_names[:-1]), "".join(other_names[-1:])),
        "raw_title": row["title"] or row["occupation"].replace("_", " "),
        "gender": row["gender"],
        "start_pos": len(raw) - len(row["text"]),
        "title": row["occupation"],
        "URI": row["url"] or "",
        "bio": row["scrubbed"],
    }


def _write_table(dataset: pl.DataFrame, path: Path) -> list[str]:
    write_table(dataset, path)
    return []


def _write_anonymous(dataset: pl.DataFrame, path: Path) -> list[str]:
    # Sort the rows, because their original order depends on the id.
    columns = ANONYMOUS_COLUMNS if "occupation" in dataset else ANONYMOUS_LABELLED_COLUMNS
    write_table(dataset.select(columns).sort(pl.all()), path)
    return [f"It has only these columns: {', '.join(columns)}."]


LAYOUT_WRITERS: dict[str, Callable[[pl.DataFrame, Path], list[str]]] = {
    "huggingface": _write_huggingface,
    "pickle": _write_pickle,
    "table": _write_table,
    "anonymous": _write_anonymous,
}
