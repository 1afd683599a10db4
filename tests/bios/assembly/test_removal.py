"""Tests the removal list, and the deletion of versions that contain removed people."""

import itertools
import shutil
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

from fairbios.bios.assembly.removal_file import read_removal_file
from fairbios.bios.assembly.removal_list import (
    RemovalEntry,
    add_removals,
    parse_removal_entry,
    read_removals,
)
from fairbios.bios.dataset import load_dataset, read_output_table
from fairbios.bios.schema import SET_APART_FILE
from fairbios.cli.commands.remove import command
from fairbios.errors import FairbiosError
from fairbios.flows.remove import run_remove_stages
from fairbios.jobs.assemble import AssembleJob
from fairbios.jobs.dataset_versions import find_current_dataset
from fairbios.settings import Settings
from fairbios.store.manifest import Output
from fairbios.store.store import Store
from tests.support.contexts import InlineContext
from tests.support.dataset_builders import (
    SCHOOL_NURSE_TEXT,
    WARD_NURSE_TEXT,
    assemble_imported_rows,
    build_and_load_dataset,
    build_dataset,
    make_candidate_row,
    make_nurse_bio,
    make_templated_candidates,
    publish_output,
)

WITHOUT_PRONOUNS = WARD_NURSE_TEXT.replace("She", "Varga").replace("Her ", "The ")
WITHOUT_PRONOUNS = WITHOUT_PRONOUNS.replace("her calm, and she", "that calm, and Varga")
ODILE_CANDIDATES = [
    make_candidate_row(
        make_nurse_bio(), "https://www.larkfield.example/staff/odile/?utm_source=feed"
    ),
    make_candidate_row(make_nurse_bio(), "https://mirror.example/1", 2020),
    make_candidate_row(
        make_nurse_bio(body=WARD_NURSE_TEXT.replace("nine", "ten")), "https://mirror.example/2"
    ),
    make_candidate_row(make_nurse_bio(body=WITHOUT_PRONOUNS), "https://mirror.example/3"),
]


def apply_removal(store, kind, text):
    add_removals(store, [parse_removal_entry(kind, text)])
    return store.read_manifest(run_remove_stages(InlineContext(Settings(out=store.url))))


def publish_fake_study(store, dataset):
    """Publish fake study outputs that descend from `dataset`, and return them after it."""
    outputs = [dataset]
    for directory in ("vectors", "predictions", "results", "report"):
        output = Output(directory, dataset.fingerprint)
        outputs.append(
            publish_output(
                store, output, lambda staged: (staged.directory / "x").touch(), outputs[-1:]
            )
        )
        store.set_latest(output)
    store.write_atomically("report.html", b"<p>")
    store.write_atomically("checkpoints/0/state.safetensors", b"")
    return outputs


def path_exists(store, output):
    return Path(store.get_path(output)).exists()


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("name", "odile varga"),
        ("name", "Várga, Odile M."),
        ("name", "Dr. Odile Varga, RN"),
        ("name", "Co-Founder Odile Varga"),
        ("name", "Odile Varga PhD FAAN"),
        ("url", "http://Larkfield.example/staff/odile#top"),
        ("url", "mirror.example/3"),
        ("domain", "LARKFIELD.example"),
    ],
)
def test_removal_covers_all_copies_and_later_builds(store, kind, text):
    assert (
        build_dataset(store, ODILE_CANDIDATES, make_templated_candidates(3)).counts["set_apart"]
        == 1
    )
    remaining_rows = load_dataset(store.url).filter(pl.col("name") != "Odile Varga")
    version = apply_removal(store, kind, text)
    assert load_dataset(store.url).equals(remaining_rows)
    assert read_output_table(store, version, SET_APART_FILE).is_empty()
    assert version.counts["removed"] == 4
    later_pages = [
        make_candidate_row(
            make_nurse_bio(body=f"{WARD_NURSE_TEXT} She sails."), "https://new.example/", 2026
        )
    ]
    assert build_and_load_dataset(
        store, ODILE_CANDIDATES, make_templated_candidates(3), later_pages
    ).equals(remaining_rows)


@pytest.mark.parametrize(
    ("kind", "text", "remaining_count"),
    [
        ("domain", "field.example", 2),
        ("domain", "larkfield.example", 1),
        ("url", "https://ward.larkfield.example/p", 2),
        ("url", "https://ward.larkfield.example/p?id=1", 1),
        ("name", "Odile", 2),
        ("name", "Odile B. Varga", 1),
    ],
)
def test_unmatched_rows_are_kept(store, kind, text, remaining_count):
    first_candidate = make_candidate_row(
        make_nurse_bio("Odile A. Varga"), "https://ward.larkfield.example/p?id=1"
    )
    build_dataset(
        store,
        [
            first_candidate,
            make_candidate_row(
                make_nurse_bio("Odile B. Varga", SCHOOL_NURSE_TEXT), "https://school.example/"
            ),
        ],
    )
    assert apply_removal(store, kind, text).counts["rows"] == remaining_count


def test_nameless_row_is_removed_if_its_text_contains_the_name(store):
    texts = ["Odile Varga trained here.", "It is Odile Várga’s ward.", "Odile Vargason left."]
    assemble_imported_rows(
        store, [{"text": text, "occupation": "nurse", "gender": "F"} for text in texts]
    )
    apply_removal(store, "name", "Odile Varga")
    assert load_dataset(store.url)["text"].to_list() == texts[2:]


def test_row_with_a_partial_name_is_removed_if_its_text_contains_the_full_name(store):
    candidate_with_full_name = make_candidate_row(
        make_nurse_bio("Ms. Varga", f"{WARD_NURSE_TEXT} Odile Varga also sails.")
    )
    assert (
        build_dataset(
            store,
            [
                candidate_with_full_name,
                make_candidate_row(make_nurse_bio("Ms. Varga", SCHOOL_NURSE_TEXT)),
            ],
        ).counts["rows"]
        == 2
    )
    apply_removal(store, "name", "Odile Varga")
    assert load_dataset(store.url)["text"].to_list() == [SCHOOL_NURSE_TEXT]


def test_only_versions_with_the_person_are_deleted_with_their_descendants(store):
    unaffected_outputs = publish_fake_study(
        store, build_dataset(store, make_templated_candidates(3)).output
    )
    mirror_outputs = publish_fake_study(
        store, build_dataset(store, make_templated_candidates(3), ODILE_CANDIDATES[1:2]).output
    )
    affected_outputs = publish_fake_study(
        store, build_dataset(store, make_templated_candidates(3), ODILE_CANDIDATES).output
    )
    version = apply_removal(store, "domain", "larkfield.example")
    assert all(path_exists(store, output) for output in unaffected_outputs)
    assert not any(path_exists(store, output) for output in mirror_outputs + affected_outputs)
    assert not path_exists(store, "report.html") and not path_exists(store, "checkpoints")
    assert (store.get_latest("results"), store.get_latest("dataset")) == (None, version.output)


def test_store_path_is_not_a_glob_pattern(tmp_path):
    store = Store(tmp_path / "bios[2024]")
    affected_outputs = publish_fake_study(store, build_dataset(store, ODILE_CANDIDATES).output)
    assert apply_removal(store, "name", "Odile Varga").counts["rows"] == 0
    assert not any(path_exists(store, output) for output in affected_outputs)


@pytest.mark.parametrize(("kind", "text"), [("name", "Odile Varga"), ("url", "mirror.example/2")])
def test_old_version_is_deleted_even_if_the_latest_lacks_the_person(store, kind, text):
    old_version = build_dataset(store, ODILE_CANDIDATES).output
    study = publish_fake_study(store, build_dataset(store, make_templated_candidates(3)).output)
    apply_removal(store, kind, text)
    assert not path_exists(store, old_version)
    assert all(path_exists(store, output) for output in study)
    assert store.read_bytes("report.html") is not None


def test_entries_appear_in_no_manifest_or_card(store):
    build_dataset(store, ODILE_CANDIDATES, make_templated_candidates(3))
    apply_removal(store, "name", "Odile Varga")
    version = apply_removal(store, "domain", "larkfield.example")
    for name in ("manifest.json", "README.md"):
        text = store.read_bytes(f"{version.output}/{name}").lower()
        assert b"varga" not in text and b"larkfield" not in text


@pytest.mark.slow
def test_next_build_completes_a_removal_after_a_crash_at_any_step(tmp_path, monkeypatch):
    class CrashError(BaseException):
        pass

    def inject_crash(method, countdown):
        def wrapper(*arguments, **options):
            if next(countdown) == 0:
                raise CrashError
            return method(*arguments, **options)

        return wrapper

    initial_store = Store(tmp_path / "start")
    outputs_to_delete = publish_fake_study(
        initial_store,
        build_dataset(initial_store, ODILE_CANDIDATES, make_templated_candidates(2)).output,
    )
    add_removals(initial_store, [parse_removal_entry("name", "Odile Varga")])
    for step in itertools.count():
        store = Store(shutil.copytree(initial_store.root, tmp_path / str(step)))
        countdown = itertools.count(step, -1)
        with monkeypatch.context() as patch:
            for owner, name in (
                (Path, "rename"),
                (Path, "replace"),
                (store.fs, "rm"),
                (store.fs, "rm_file"),
            ):
                patch.setattr(owner, name, inject_crash(getattr(owner, name), countdown))
            try:
                run_remove_stages(InlineContext(Settings(out=store.url)))
                break
            except CrashError:
                pass
        assert (
            build_and_load_dataset(store, ODILE_CANDIDATES, make_templated_candidates(3)).height
            == 3
        )
        assert not any(path_exists(store, output) for output in outputs_to_delete)
        assert {path.name for path in Path(store.root).glob("*.*")} == {".drafts", "dataset.json"}
    assert step > 20


def test_study_is_rejected_until_the_list_is_applied(store):
    build_dataset(store, ODILE_CANDIDATES, make_templated_candidates(2))
    add_removals(store, [parse_removal_entry("name", "Odile Varga")])
    with pytest.raises(FairbiosError, match="fairbios remove"):
        find_current_dataset(store)


def test_removal_added_during_a_build_is_applied(store, monkeypatch):
    write_output = AssembleJob.write_output

    def add_removal_and_write(job, *arguments):
        add_removals(store, [parse_removal_entry("name", "Odile Varga")])
        write_output(job, *arguments)

    monkeypatch.setattr(AssembleJob, "write_output", add_removal_and_write)
    version = build_dataset(store, ODILE_CANDIDATES, make_templated_candidates(2))
    assert version.counts["rows"] == 2
    assert store.list_outputs("dataset") == [version.output]


def test_removal_list_setting_persists_across_builds(store, tmp_path):
    (tmp_path / "list.txt").write_text("Odile Varga\n")
    first = build_dataset(
        store,
        ODILE_CANDIDATES,
        make_templated_candidates(2),
        removal_list=str(tmp_path / "list.txt"),
    )
    assert first.counts["rows"] == 2
    assert (
        build_dataset(store, ODILE_CANDIDATES, make_templated_candidates(2)).output == first.output
    )


@pytest.mark.parametrize(
    "text",
    [
        "# asked in May\nOdile Varga\n\nhttps://a.example/staff/#x\n*.b.example  # whole site\n",
        '\ufeffName: "Varga, Odile"\r\nURL = a.example/staff\r\ndomain: https://www.b.example/\r\n',
        "Requests\n\nName;URL;Domain;Note\nOdile Varga;;;by post\n;a.example/staff;b.example;\n",
        "kind,value\nname,Odile Varga\nurl,a.example/staff\nDomain,b.example\n",
    ],
)
def test_removal_file_formats_are_parsed(tmp_path, text):
    (tmp_path / "list").write_text(text, encoding="utf-8")
    assert sorted(read_removal_file(str(tmp_path / "list"))) == [
        RemovalEntry("domain", "b.example"),
        RemovalEntry("name", "odile varga"),
        RemovalEntry("url", "a.example/staff"),
    ]


@pytest.mark.parametrize(
    "line",
    [
        "Odile Varga, Anton Reyes",
        "Odile Varga,https://a.example/",
        "Odile Varga, a.example",
        "odile@a.example",
        "domain: a.example/staff",
        "a.example/1 a.example/2",
        "a.example b.example",
        "---",
        "Odile Varga 2024-05-01",
    ],
)
def test_invalid_line_is_rejected_with_its_number(tmp_path, line):
    (tmp_path / "list").write_text(f"Anton Reyes\n{line}\n")
    with pytest.raises(FairbiosError, match="line 2"):
        read_removal_file(str(tmp_path / "list"))


@pytest.mark.parametrize("text", ["", "# nobody yet\n", "name,url,domain\n", "Name\n"])
def test_removal_file_may_be_empty(tmp_path, text):
    (tmp_path / "list").write_text(text)
    assert read_removal_file(str(tmp_path / "list")) == []


def test_command_removes_rows_and_reports_counts(store, monkeypatch):
    monkeypatch.setattr(
        "fairbios.cli.commands.remove.run_flow",
        lambda name, settings: run_remove_stages(InlineContext(settings)),
    )
    publish_fake_study(
        store,
        build_dataset(
            store, ODILE_CANDIDATES, make_templated_candidates(3), missing=["lost.warc.gz"]
        ).output,
    )
    arguments = [store.url, "--name", "Odile Varga", "--url", "https://crowd.example/1"]
    result = CliRunner().invoke(command, arguments)
    assert "set apart: 5. Rows left: 2." in result.stderr
    assert "Run the study again." in result.stderr
    assert find_current_dataset(store).details["missing"] == ["lost.warc.gz"]
    result = CliRunner().invoke(command, [store.url, "--name", "Al Nobody"])
    assert "name 'al nobody': 0 rows matched." in result.stderr
    assert len(read_removals(store).entries) == 3


def test_command_does_not_create_a_store_at_a_missing_directory(tmp_path):
    result = CliRunner().invoke(command, [str(tmp_path / "typo"), "--name", "Odile Varga"])
    assert "no store" in str(result.exception)
    assert not (tmp_path / "typo").exists()
