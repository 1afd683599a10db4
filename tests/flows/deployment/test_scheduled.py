"""Scheduled and deployed runs, on the server of one shared `fairbios serve`.

That server also receives a `fairbios deploy` with a CPU pool, a GPU pool and a worker for each.
"""

import json
import shutil
import stat
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from types import SimpleNamespace

import httpx
import pytest

import fairbios
from fairbios.crawl.sample import generate_sample_crawl
from fairbios.store.store import Store
from tests.support.mock_crawl_server import MockCrawlServer
from tests.support.services import (
    FAKE_AWS_ENVIRONMENT,
    INFRA_DIRECTORY,
    MINIMAL_STUDY_TOML,
    run_program,
    start_server,
    start_worker,
    wait_until,
)

pytestmark = pytest.mark.slow

FIRST_CRAWL, SECOND_CRAWL = "CC-MAIN-2030-01", "CC-MAIN-2030-05"
EVERY_FOUR_SECONDS = "* * * * * */4"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("serve")
    # A relative path, like the store, because a worker has a different working directory.
    (directory / "removed.txt").write_text("https://site-0-0.example/people/0\n")
    (directory / "settings.toml").write_text(f'{MINIMAL_STUDY_TOML}removal_list = "removed.txt"\n')
    with MockCrawlServer() as mirror:
        mirror.add_crawl(
            "CC-MAIN-2029-51", [b"an older crawl, never requested"], crawl_format="warc"
        )
        files = mirror.add_crawl(
            FIRST_CRAWL, generate_sample_crawl(1, 300).values(), crawl_format="warc"
        )
        arguments = ["--config", "settings.toml", "--cron", EVERY_FOUR_SECONDS]
        with start_server(directory, mirror, *arguments) as (service, api):
            yield SimpleNamespace(
                directory=directory, mirror=mirror, files=files, service=service, api=api
            )


@pytest.fixture(scope="module")
def history(server):
    """Three scheduled runs: one for each of two crawls, and one with no new crawl."""
    api, store = server.api, Store(server.directory / "store")

    def list_completed_runs():
        assert not api.list_flow_runs("refresh", "local", "FAILED", "CRASHED"), (
            server.service.read_output()
        )
        return api.list_flow_runs("refresh", "local", "COMPLETED")

    wait_until(lambda: store.get_latest("dataset"), server.service)
    first_row_count = fairbios.load_dataset(store.url).height
    server.files += server.mirror.add_crawl(
        SECOND_CRAWL, generate_sample_crawl(1, 300, 1).values(), crawl_format="warc"
    )
    wait_until(lambda: len(list_completed_runs()) >= 2, server.service)
    mtimes = read_mtimes(server.directory / "store")
    wait_until(lambda: len(list_completed_runs()) >= 3, server.service)
    api("POST", f"/deployments/{api.get_deployment('refresh', 'local')['id']}/pause_deployment")
    return SimpleNamespace(
        runs=list_completed_runs(), first_row_count=first_row_count, mtimes=mtimes
    )


def read_mtimes(store):
    files = [path for path in store.rglob("*") if path.is_file()]
    return {path: path.stat().st_mtime_ns for path in files if path.parent.name != "history"}


def run_deploy(server, *arguments):
    common_arguments = ["--base-url", server.mirror.url, "--config", "settings.toml", "--yes"]
    return run_program(
        "fairbios",
        "deploy",
        *common_arguments,
        *arguments,
        cwd=server.directory,
        **server.api.variables,
    )


@pytest.fixture(scope="module")
def gpu_run(server, history):
    """A run of a deployment with a GPU pool, on a copy of the store without its predictions."""
    api, directory = server.api, server.directory
    shutil.copytree(directory / "store", directory / "gpu-store")
    shutil.rmtree(directory / "gpu-store" / "predictions")
    result = run_deploy(
        server,
        "--out=gpu-store",
        "--gpu-pool=fairbios-gpu",
        "--device=cpu",
        "--cron=never",
        "--now",
    )
    assert result.returncode == 0, result.stderr
    with (
        start_worker(api, "fairbios-cpu", directory) as cpu_worker,
        start_worker(api, "fairbios-gpu", directory) as gpu_worker,
    ):
        (created_run,) = api.list_flow_runs("refresh", "default")
        parent = wait_until(lambda: api.get_finished_run(created_run), cpu_worker, gpu_worker)
        assert parent["state_type"] == "COMPLETED", (
            cpu_worker.read_output() + gpu_worker.read_output()
        )
        yield SimpleNamespace(
            parent=parent, children=api.list_flow_runs("train", "default"), gpu_worker=gpu_worker
        )


@pytest.fixture(scope="module")
def webhook_bodies(server):
    """The request bodies that a webhook block receives for a deployment with --notify."""
    bodies = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    api = server.api
    with ThreadingHTTPServer(("127.0.0.1", 0), WebhookHandler) as webhook:
        threading.Thread(target=webhook.serve_forever, daemon=True).start()
        block_type = api("GET", "/block_types/slug/custom-webhook")
        type_filter = {"block_type_id": {"any_": [block_type["id"]]}}
        schema, *_ = api("POST", "/block_schemas/filter", block_schemas=type_filter)
        url = f"http://127.0.0.1:{webhook.server_port}/"
        api(
            "POST",
            "/block_documents/",
            name="alerts",
            block_type_id=block_type["id"],
            block_schema_id=schema["id"],
            data={"name": "alerts", "url": url, "json_data": {"text": "{{body}}"}},
        )
        arguments = ["--out=notified", "--name=notified", "--pool=no-worker", "--cron=never"]
        result = run_deploy(server, *arguments, "--notify=custom-webhook/alerts")
        assert result.returncode == 0, result.stderr
        yield bodies
        webhook.shutdown()


def test_a_scheduled_run_adds_the_crawl_that_appeared_since_the_last(server, history):
    first_run, second_run = history.runs[:2]
    assert first_run["auto_scheduled"] and second_run["auto_scheduled"]
    assert second_run["work_pool_name"] == "fairbios-local"
    assert server.mirror.get_fetched_paths() == server.files
    rows = fairbios.load_dataset(server.directory / "store")
    assert 0 < history.first_row_count < rows.height
    expected_stages = {"scan", "extract", "assemble", "fit", "evaluate", "report"}
    assert expected_stages <= server.api.get_stage_names(second_run)
    results = fairbios.load_results(server.directory / "store")
    test_row_count = rows.filter(split="test").height
    assert results.filter(metric="accuracy")["n"].max() == test_row_count
    keys = {artifact["key"] for artifact in server.api.list_run_resources("artifacts", second_run)}
    assert {"fairbios-scan-progress", "fairbios-scan-summary"} <= keys


def test_task_runs_have_names_edges_and_logged_counts(server, history):
    run = history.runs[0]
    task_runs = {task["name"]: task for task in server.api.list_run_resources("task_runs", run)}
    chain = [
        f"scan: {server.files[0]}",
        f"extract: {server.files[0]}",
        *(
            next(name for name in task_runs if name.startswith(prefix))
            for prefix in ("assemble:", "fit: bow with none", "evaluate:", "report:")
        ),
    ]
    for upstream, downstream in pairwise(chain):
        input_ids = {edge["id"] for edge in task_runs[downstream]["task_inputs"]["batch"]}
        assert task_runs[upstream]["id"] in input_ids, downstream
    scan_filter = {"task_run_id": {"any_": [task_runs[chain[0]]["id"]]}}
    messages = [log["message"] for log in server.api("POST", "/logs/filter", logs=scan_filter)]
    store = Store(server.directory / "store")
    manifests = map(store.read_manifest, store.list_outputs("candidates"))
    (counts,) = (
        manifest.counts for manifest in manifests if manifest.settings["file"] == server.files[0]
    )
    expected = f"Pages: {counts['pages']}. Candidates: {counts['candidates']}."
    assert f"Completed jobs: 1 of 1. {expected}" in messages


def test_artifacts_show_the_counts_card_results_and_report(server, history):
    artifacts = server.api.list_run_resources("artifacts", history.runs[0])
    data = {artifact["key"]: artifact["data"] for artifact in artifacts}
    assert {"count": "rows", "value": history.first_row_count} in json.loads(
        data["fairbios-dataset-counts"]
    )
    assert data["fairbios-dataset-card"].lstrip().startswith("# ")
    metrics = {row["metric"] for row in json.loads(data["fairbios-results"])}
    assert {"accuracy", "gap_rms"} <= metrics
    assert "store/report.html" in data["fairbios-report"]


def test_one_parameter_reruns_one_stage(server, gpu_run):
    api = server.api
    created_run = api.create_flow_run("study", "default", parameters={"rerun_stage": "report"})
    run = wait_until(lambda: api.get_finished_run(created_run), gpu_run.gpu_worker)
    assert run["state_type"] == "COMPLETED"
    assert wait_until(lambda: api.get_stage_names(run)) == {"report"}


@pytest.mark.parametrize("state", ["FAILED", "CRASHED"])
def test_a_failed_run_sends_a_notification(server, webhook_bodies, state):
    api = server.api
    run = api.create_flow_run("refresh", "notified")
    new_state = {"type": state, "message": "the cause"}
    api("POST", f"/flow_runs/{run['id']}/set_state", state=new_state, force=True)
    (body,) = wait_until(lambda: [body for body in webhook_bodies if run["name"] in body])
    assert "the cause" in body and state.title() in body


def test_deploy_rejects_an_unknown_notification_block(server):
    result = run_deploy(server, "--out=unnotified", "--cron=never", "--notify=slack-webhook/absent")
    assert result.returncode == 1
    assert "has no block 'slack-webhook/absent'" in result.stderr


def test_a_run_logs_the_added_crawl_and_the_report_path(server, history):
    for line in (f"Adding {SECOND_CRAWL}.", "There is no new crawl.", "store/report.html"):
        assert line in server.service.read_output()


def test_relative_paths_resolve_identically_on_the_worker(server, history):
    urls = fairbios.load_dataset(server.directory / "store")["url"]
    assert "https://site-0-0.example/people/1" in urls
    assert "https://site-0-0.example/people/0" not in urls


def test_a_run_without_a_new_crawl_changes_nothing(server, history):
    assert server.api.get_stage_names(history.runs[2]) == set()
    assert read_mtimes(server.directory / "store") == history.mtimes


def test_a_scheduled_run_is_cancelled_while_another_is_running(server, history):
    assert all(
        earlier["end_time"] <= later["start_time"] for earlier, later in pairwise(history.runs)
    )
    runs = server.api.list_flow_runs("refresh", "local")
    assert any(run["state_name"] == "Cancelled" for run in runs)
    assert all(run["state_name"] != "AwaitingConcurrencySlot" for run in runs)


def test_a_container_run_does_not_copy_its_working_directory(server, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "large.bin").touch()
    run = server.api.create_flow_run("study", "local", state={"type": "PAUSED"})
    # The step with which `prefect flow-run execute`, a container's command, prepares a run.
    code = (
        "import asyncio, os, sys\n"
        "from prefect.runner._workspace_resolver import prepare_workspace_for_flow_run\n"
        "asyncio.run(prepare_workspace_for_flow_run(*sys.argv[1:])); print(os.getcwd())"
    )
    arguments = ["-c", code, run["id"], tmp_path / "workspace"]
    result = run_program("python", *arguments, cwd=tmp_path / "data", **server.api.variables)
    assert result.stdout.strip() == str(tmp_path / "data"), result.stderr
    assert not list((tmp_path / "workspace").iterdir())


def test_the_server_requires_a_password_and_listens_only_on_loopback(server):
    with httpx.Client(base_url=server.api.url, trust_env=False, timeout=60) as http:
        assert http.post("/api/deployments/filter").status_code == 401
        assert http.post("/api/deployments/filter", auth=("fairbios", "no")).status_code == 401
        response = http.get("/api/health", headers={"Origin": "http://elsewhere.example"})
        assert "access-control-allow-origin" not in response.headers
        assert "default-src 'self'" in http.get("/").headers["content-security-policy"]
    (password,) = server.directory.glob("state/fairbios/*/password")
    assert stat.S_IMODE(password.stat().st_mode) == 0o600
    assert stat.S_IMODE(password.parent.stat().st_mode) == 0o700
    local_addresses = {
        connection.laddr.ip
        for process in server.service.process.children(recursive=True)
        if "ui_server" in str(process.cmdline())
        for connection in process.net_connections()
    }
    assert local_addresses == {"127.0.0.1"}
    assert server.api("GET", "/admin/settings")["server"]["analytics_enabled"] is False


def test_training_runs_on_the_gpu_pool_and_the_rest_on_the_cpu_pool(server, gpu_run):
    (child,) = gpu_run.children
    assert (child["work_pool_name"], child["state_type"]) == ("fairbios-gpu", "COMPLETED")
    assert gpu_run.parent["work_pool_name"] == "fairbios-cpu"
    assert wait_until(lambda: server.api.get_stage_names(child)) == {"fit"}
    assert "fit" not in server.api.get_stage_names(gpu_run.parent)
    logs = server.api(
        "POST", "/logs/filter", logs={"flow_run_id": {"any_": [gpu_run.parent["id"]]}}
    )
    assert any(f"Waiting for the run {child['name']}" in log["message"] for log in logs)
    outputs = [
        Store(server.directory / name).list_outputs("predictions")
        for name in ("gpu-store", "store")
    ]
    assert outputs[0] and set(outputs[0]) <= set(outputs[1])


def test_no_secret_reaches_parameters_logs_arguments_or_the_store(server, gpu_run):
    resources = ("deployments", "flow_runs", "task_runs", "logs", "artifacts", "work_pools")
    texts = {name: json.dumps(server.api("POST", f"/{name}/filter")) for name in resources}
    texts["arguments"] = str([process.cmdline() for process in server.service.process.children()])
    for pattern in ("**/*.log", "store/**/*.json", "gpu-store/**/*.json", "state/**/prefect.db*"):
        files = server.directory.glob(pattern)
        texts[pattern] = "".join(path.read_text(errors="replace") for path in files)
    secrets = (
        server.api.auth_string.partition(":")[2],
        FAKE_AWS_ENVIRONMENT["AWS_SECRET_ACCESS_KEY"],
    )
    for location, text in texts.items():
        assert len(text) > 100, location
        assert not any(secret in text for secret in secrets), location


def test_redeploying_updates_the_settings_and_preserves_user_edits(server):
    api = server.api
    arguments = ["--out", "again", "--name", "again", "--pool", "edited", "--cron", "0 3 1 1 *"]
    assert run_deploy(server, *arguments).returncode == 0
    template = api("GET", "/work_pools/edited")["base_job_template"]
    template["variables"]["properties"]["env"]["default"] = {"CUSTOM": "1"}
    api("PATCH", "/work_pools/edited", base_job_template=template, concurrency_limit=3)
    before = api.get_deployment("refresh", "again")
    (schedule,) = before["schedules"]
    api("PATCH", f"/deployments/{before['id']}/schedules/{schedule['id']}", active=False)
    api("POST", f"/deployments/{before['id']}/pause_deployment")

    result = run_deploy(server, *arguments, "--max-files", 5)
    assert result.returncode == 0 and "TiB" not in result.stderr
    pool, after = api("GET", "/work_pools/edited"), api.get_deployment("refresh", "again")
    assert (pool["base_job_template"], pool["concurrency_limit"]) == (template, 3)
    assert after["id"] == before["id"] and after["parameters"]["settings"]["max_files"] == 5
    assert [schedule["active"] for schedule in after["schedules"]] == [False]
    assert after["paused"] and "remains paused" in result.stderr


def start_study(server, **settings):
    default_settings = server.api.get_deployment("study", "default")["parameters"]["settings"]
    return server.api.create_flow_run(
        "study", "default", parameters={"settings": default_settings | settings}
    )


def test_an_audit_runs_on_the_gpu_pool_and_reports_its_failures(server, gpu_run):
    directory, arguments = server.directory, ["--measure=weat", "--measure=analogies", "--json"]
    (directory / "empty").mkdir()
    (directory / "four.txt").write_text("she 1 0\nhe 0 1\nsews 3 1\nwelds 1 2\n")
    sets = {"targets": {"a": ["sews"], "b": ["welds"]}, "attributes": {"f": ["she"], "m": ["he"]}}
    (directory / "words.json").write_text(json.dumps({"tests": {"custom": sets}}))
    (directory / "audit.toml").write_text(
        'gpu_deployment = "fairbios-train/default"\nout = "audited"\ndevice = "cpu"'
    )
    arguments += ["--config=audit.toml", "--data=empty", "--word-lists=words.json"]
    result = run_program(
        "fairbios", "audit", "four.txt", *arguments, cwd=directory, **server.api.variables
    )
    (child,) = server.api.list_flow_runs("train", "default")[len(gpu_run.children) :]
    gpu_run.children.append(child)
    assert server.api.get_stage_names(child) == {"audit"}
    assert result.returncode == 1 and "analogies of four.txt: empty holds no" in result.stderr
    assert "custom" in {row["subset"] for row in json.loads(result.stdout)}


def test_encoding_runs_on_the_gpu_pool(server, gpu_run):
    (server.directory / "vectors.txt").write_text("she 1 0\nhe 0 1\nthe 1 1\n")
    created_run = start_study(server, models=["word-vectors"], word_vectors="vectors.txt")
    parent = wait_until(lambda: server.api.get_finished_run(created_run), gpu_run.gpu_worker)
    assert parent["state_type"] == "COMPLETED", parent["state"]["message"]
    (child,) = server.api.list_flow_runs("train", "default")[len(gpu_run.children) :]
    gpu_run.children.append(child)
    assert server.api.get_stage_names(child) == {"encode", "fit"}
    assert {"evaluate", "report"} <= server.api.get_stage_names(parent)
    assert not {"encode", "fit"} & server.api.get_stage_names(parent)


def test_a_failed_child_fails_its_parent_with_the_cause(server, gpu_run):
    (server.directory / "broken.txt").write_text("these are no vectors\n")
    created_run = start_study(server, models=["word-vectors"], word_vectors="broken.txt")
    parent = wait_until(lambda: server.api.get_finished_run(created_run), gpu_run.gpu_worker)
    assert parent["state_type"] == "FAILED"
    assert "on the work pool fairbios-gpu ended as Failed" in parent["state"]["message"]
    assert "broken.txt as fastText, GloVe or word2vec vectors" in parent["state"]["message"]


@pytest.mark.parametrize(
    ("state", "cause"),
    [("COMPLETED", "completed without writing"), ("RUNNING", "machine stopped responding")],
)
def test_a_parent_fails_if_its_child_wrote_no_output(server, gpu_run, state, cause):
    api = server.api
    run_deploy(server, "--out=gpu-store", "--name=lost", "--gpu-pool=no-worker", "--cron=never")
    settings = api.get_deployment("study", "lost")["parameters"]["settings"] | {"penalty": 3.0}
    created_run = api.create_flow_run("study", "lost", parameters={"settings": settings})
    (child,) = wait_until(
        lambda: api.list_flow_runs("train", "lost", "SCHEDULED"), gpu_run.gpu_worker
    )
    # Five minutes after its machine is lost, a run is RUNNING without a concurrency slot.
    api("POST", f"/flow_runs/{child['id']}/set_state", state={"type": state}, force=True)
    parent = wait_until(lambda: api.get_finished_run(created_run), gpu_run.gpu_worker)
    assert parent["state_type"] == "FAILED" and cause in parent["state"]["message"]


@pytest.mark.parametrize("pool_type", ["docker", "kubernetes", "ecs"])
def test_the_server_accepts_container_pools(server, pool_type):
    arguments = ["--base-url", server.mirror.url, "--out=s3://bucket/bios", "--cron=never", "--yes"]
    arguments += [
        "--type",
        pool_type,
        "--name",
        pool_type,
        "--pool",
        pool_type,
        "--gpu-pool",
        f"{pool_type}-gpu",
    ]
    result = run_program(
        "fairbios", "deploy", *arguments, "--gpu-image=mine:1", **server.api.variables
    )
    assert result.returncode == 0, result.stderr
    assert server.api("GET", f"/work_pools/{pool_type}-gpu")["type"] == pool_type
    assert server.api.get_deployment("train", pool_type)["job_variables"] == {"image": "mine:1"}
    result = run_deploy(server, "--out=other", "--pool", pool_type, "--cron=never")
    assert f"exists with the type {pool_type}, not process" in result.stderr


def test_deploy_reports_a_wrong_password(server):
    variables = server.api.variables | {"PREFECT_API_AUTH_STRING": "fairbios:not-this"}
    result = run_program(
        "fairbios", "deploy", "--out=x", "--yes", "--base-url", server.mirror.url, **variables
    )
    assert result.returncode == 1
    assert "returned HTTP 401. Check PREFECT_API_AUTH_STRING" in result.stderr


def test_prefect_yaml_matches_the_deployments_of_fairbios_run_deploy(server, gpu_run, tmp_path):
    api, flows = server.api, ("refresh", "study", "train")
    # A copy with a distinct deployment name, whose runs can reach only the mirror.
    text = (INFRA_DIRECTORY / "prefect.yaml").read_text().replace("default", "from-file")
    mirror_settings = f"max_files: 1000\n        base_url: {server.mirror.url}"
    assert "max_files: 1000" in text
    (tmp_path / "prefect.yaml").write_text(text.replace("max_files: 1000", mirror_settings))
    variables = api.variables | {"FAIRBIOS_OUT": str(tmp_path / "store")}
    result = run_program("prefect", "--no-prompt", "deploy", "--all", cwd=tmp_path, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    for flow in flows:
        expected, actual = (
            api.get_deployment(flow, "default"),
            api.get_deployment(flow, "from-file"),
        )
        for key in ("entrypoint", "pull_steps", "work_pool_name", "parameter_openapi_schema"):
            assert actual[key] == expected[key], key
        assert actual["global_concurrency_limit"]["limit"] == 1
        assert fairbios.Settings(**actual["parameters"]["settings"]).out == str(tmp_path / "store")
    refresh = api.get_deployment("refresh", "from-file")
    assert refresh["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
    assert [entry["schedule"]["cron"] for entry in refresh["schedules"]] == ["0 3 * * *"]
