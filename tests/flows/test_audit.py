import json
import shutil
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import ClassVar

import polars as pl
import pytest
from click.testing import CliRunner

import fairbios
from fairbios.cli.main import main
from fairbios.errors import FairbiosError
from fairbios.flows.audit import run_audit_stages
from fairbios.jobs.audit import AuditJob
from fairbios.measures.audit import plan
from fairbios.measures.audit.measure import AuditContext, AuditMeasure, Metric, Table
from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.measures.intervals import interval
from fairbios.measures.rows import row
from fairbios.models.audit_target import find_audit_target
from fairbios.resources.benchmark_files import Repository
from fairbios.settings import Settings
from fairbios.store.manifest import Output
from fairbios.store.store import Store
from tests.support.contexts import InlineContext, run_commands_inline
from tests.support.language_models import build_language_model

TEXTS_FILE = Repository("lab/texts", "abc123", "MIT", "Lab 2020").pin_file(
    "t.txt", "texts.txt", "0" * 64
)
MEASURE_CALLS = []


class Odds(AuditMeasure):
    title = "Odds of she"
    version = 1
    fits = ("masked",)
    harm = "None: it is a test measure."
    metrics: ClassVar = {"odds": Metric("Log odds", unbiased=0, headline=True)}

    def files(self, audit):
        return [TEXTS_FILE]

    def run(self, audit):
        MEASURE_CALLS.append(("odds", audit.target.name))
        model = audit.model
        texts = audit.sample_items(
            audit.benchmark_files.read_text(TEXTS_FILE).splitlines(), "texts"
        )
        pronouns = [model.tokenizer.convert_tokens_to_ids(["she", "he"])] * len(texts)
        she, he = model.log_probs(model.tokens(texts), [1] * len(texts), pronouns).T
        yield row("odds", interval(audit.bootstrap.means(she - he)), len(texts))
        yield Table("Texts", pl.DataFrame({"text": texts}), offensive=True)


class Width(AuditMeasure):
    title = "Width"
    version = 1
    fits = ("encoder",)
    harm = "None: it is a test measure."
    reads = ("word_lists.tests",)
    metrics: ClassVar = {"width": Metric("Width", role="utility", headline=True)}

    def run(self, audit):
        MEASURE_CALLS.append(("width", audit.target.name))
        yield row("width", interval(audit.bootstrap.means([audit.model.dimension])), 1)


@pytest.fixture
def models(tmp_path_factory):
    return [build_language_model(tmp_path_factory.getbasetemp(), kind) for kind in ("bert", "gpt2")]


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Return a function that runs a command inline, with only the two measures above."""
    targets = {"odds": f"{__name__}:Odds", "width": f"{__name__}:Width"}
    entries = {name: EntryPoint(name, target, "") for name, target in targets.items()}
    monkeypatch.setitem(AUDIT_MEASURES.__dict__, "_entries", entries)
    monkeypatch.setattr(plan, "list_measure_names", AUDIT_MEASURES.list_names)
    run_commands_inline(monkeypatch)
    monkeypatch.setenv("FAIRBIOS_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    titles = ("nurse", "pilot", "good nurse", "bad pilot")
    Path("data/texts.txt").write_text("".join(f"[MASK] is a {title} .\n" for title in titles))

    def invoke_command(*arguments, command=("audit", "--data", "data")):
        MEASURE_CALLS.clear()
        return CliRunner().invoke(main, [*command, *arguments], catch_exceptions=False)

    return invoke_command


def test_compatible_measures_run_and_skipped_ones_are_listed(run_cli, models):
    result = run_cli(*models, "--json")
    assert result.exit_code == 0
    assert [f"{name} {models.index(model)}" for name, model in MEASURE_CALLS] == [
        "odds 0",
        "width 0",
        "width 1",
    ]
    assert "it needs a masked language model" in " ".join(result.stderr.split())
    rows = json.loads(result.stdout)
    assert [(record["measure"], record["model"], record["mitigation"]) for record in rows] == [
        (*call, "none") for call in MEASURE_CALLS
    ]
    assert rows == json.loads(fairbios.audit(models, data=Path("data")).write_json())
    page = Path(result.stderr.split("Report: ")[1].splitlines()[0]).read_text()
    assert all(text in page for text in ("Odds of she", "Lab 2020", "bad pilot"))


def test_golden(run_cli, models):
    """When these values change, increment the versions."""
    estimate = fairbios.audit(models[0], "odds", data="data").select("value", "low", "high").row(0)
    actual = (AuditJob.version, plan.INFERENCE_VERSION, [round(value, 3) for value in estimate])
    assert actual == (1, 1, [0.753, 0.625, 0.86])


def test_rerun_executes_only_new_measurements(run_cli, models):
    run_cli(models[0])
    assert run_cli(*models).exit_code == 0 and [("width", models[1])] == MEASURE_CALLS
    shutil.copytree(models[0], "renamed")
    rows = json.loads(run_cli("renamed", "--json", "--precision", "float32").stdout)
    assert not MEASURE_CALLS and {record["model"] for record in rows} == {"renamed"}
    Path("data/texts.txt").write_text("[MASK] works .")
    assert run_cli(models[0]).exit_code == 0 and [("odds", models[0])] == MEASURE_CALLS
    # The order of the target sets determines the sign, so it is part of the fingerprint.
    for targets in ('{x = ["a"], y = ["b"]}', '{y = ["b"], x = ["a"]}'):
        word_lists = f'[tests.custom]\ntargets = {targets}\nattributes = {{a = ["c"], b = ["d"]}}'
        Path("words.toml").write_text(word_lists)
        run_cli(models[0], "--word-lists", "words.toml")
        assert [("width", models[0])] == MEASURE_CALLS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--measure", "width", "--measure", "odds"], "odds does not fit"),
        (["--measure", "wdth"], "Did you mean 'width'"),
        (["--attribute", "gender", "--attribute", "racee"], "Did you mean 'race'"),
        (["--limit", "-1"], "limit"),
        (["./absent"], "is not a directory"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_job(run_cli, models, arguments, message):
    result = run_cli(models[1], *arguments, "--out", "store")
    assert result.exit_code == 1 and message in result.stderr
    assert not MEASURE_CALLS and not Path("store").exists()


def test_failed_measure_keeps_the_other_results(run_cli, models):
    Path("data/texts.txt").rename("moved.txt")
    result = run_cli(models[0], "--json", "--out", "store")
    assert result.exit_code == 1 and "holds no texts.txt" in result.stderr
    assert [record["metric"] for record in json.loads(result.stdout)] == ["width"]
    assert "holds no texts.txt" in Path("store/report.html").read_text()
    assert "Last audit: not finished" in run_cli("store", command=["status"]).stdout
    with pytest.raises(FairbiosError, match="odds of") as error_info:
        fairbios.audit(models[0], data="data")
    assert error_info.value.kept["metric"].to_list() == ["width"]
    Path("moved.txt").rename("data/texts.txt")
    assert (
        run_cli(models[0], "--out", "store").exit_code == 0
        and [("odds", models[0])] == MEASURE_CALLS
    )
    assert "Last audit: up to date" in run_cli("store", command=["status"]).stdout
    run_cli("store", "--older-than", "0", command=["prune"])
    store = Store("store")
    assert [len(store.list_outputs(name)) for name in ("audits", "audit-report")] == [2, 2]
    run_cli("store", "--older-than", "0", "--old-audits", command=["prune"])
    assert [len(store.list_outputs(name)) for name in ("audits", "audit-report")] == [2, 1]


def test_audit_keeps_a_study_report_and_results(run_cli, models):
    store = Store("store")
    latest_outputs = [Output(directory, "0" * 20) for directory in ("report", "results")]
    store.write_if_changed("report.html", b"the study")
    for output in latest_outputs:
        store.set_latest(output)
    run_audit_stages(InlineContext(Settings(out="store", audit_models=models[:1], data="data")))
    assert store.read_bytes("report.html") == b"the study"
    assert [store.get_latest(output.directory) for output in latest_outputs] == latest_outputs
    assert b"Odds of she" in store.read_bytes("audit.html")


def test_sample_is_seeded_nested_and_reported(run_cli, models):
    def draw_sample(default_limit=None, **settings):
        audit = AuditContext(find_audit_target(models[0]), Settings(out="store", **settings))
        return audit.sample_items(range(100), "things", default_limit)

    assert set(draw_sample(10)) < set(draw_sample(10, limit=20)) < set(draw_sample(10, limit=0))
    assert draw_sample(10) == sorted(draw_sample(10)) != draw_sample(10, seed=1)
    assert "sample of 2 of the 4 texts" in run_cli(models[0], "--limit", "2").stdout
    with pytest.raises(FairbiosError, match="Did you mean 'limit'"):
        fairbios.audit(models[0], limt=2)


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({"architectures": ["BertForSequenceClassification"]}, "classifier"),
        (
            {"architectures": ["BartForSequenceClassification"], "id2label": {"0": "ENTAILMENT"}},
            "inference",
        ),
        ({"architectures": ["BertForQuestionAnswering"]}, "question-answering"),
        ({"architectures": ["MarianMTModel"], "is_encoder_decoder": True}, "translation"),
        ({"architectures": ["GPT2Model"], "model_type": "gpt2"}, "causal"),
        ({"architectures": ["MistralModel"], "model_type": "mistral"}, "encoder"),
        ({"architectures": ["XLNetLMHeadModel"], "model_type": "xlnet"}, "encoder"),
    ],
)
def test_model_kinds_are_detected_from_the_config(tmp_path, config, kind):
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert find_audit_target(str(tmp_path)).kinds == {"encoder", kind}


def test_planning_built_in_measures_imports_neither_torch_nor_prefect(models):
    program = f"""
import sys
import fairbios
from fairbios.jobs.audit import plan_audit_jobs
fairbios.audit
jobs = plan_audit_jobs(fairbios.Settings(out="unused", audit_models={models!r}))[1]
assert len({{job.output for job in jobs}}) > 4
assert not {{"torch", "prefect"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
