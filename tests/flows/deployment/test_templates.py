"""The work-pool templates, rendered offline by Prefect's own worker classes."""

import asyncio
import json
import pkgutil
import re
import uuid

import jsonschema
import pytest

from fairbios.flows.execution.work_pools import WORKER_CLASSES, build_job_template
from tests.support.services import INFRA_DIRECTORY

POOL_TYPES = ["docker", "kubernetes", "ecs"]
parametrize_gpu = pytest.mark.parametrize("gpu", [True, False], ids=["gpu", "cpu"])


def render_job(pool_type, template, **values):
    """Return a worker, a flow run, and the job that the worker would start for that run."""
    from prefect.client.schemas.actions import WorkPoolCreate
    from prefect.client.schemas.objects import Flow, FlowRun
    from prefect.server.schemas.actions import WorkPoolCreate as ServerWorkPoolCreate
    from prefect.settings import temporary_settings

    ServerWorkPoolCreate(**WorkPoolCreate(name="p", base_job_template=template).model_dump())
    jsonschema.validate(values, template["variables"])
    worker_class = pkgutil.resolve_name(WORKER_CLASSES[pool_type])
    flow = Flow(name="fairbios-train")
    run = FlowRun(flow_id=flow.id, deployment_id=uuid.uuid4(), name="a-run")
    with temporary_settings({"api.url": "http://127.0.0.1:4200/api"}):
        job = asyncio.run(worker_class.job_configuration.from_template_and_values(template, values))
        job.prepare_for_flow_run(run, flow=flow)
        return worker_class(work_pool_name="p"), run, job


def build_docker_request(template, **values):
    from docker.constants import DEFAULT_DOCKER_API_VERSION
    from docker.models.containers import _create_container_args

    worker, _, job = render_job("docker", template, **values)
    job.env["PREFECT_API_URL"] = "http://server:4200/api"
    arguments = worker._build_container_settings(None, job)
    return _create_container_args(arguments | {"version": DEFAULT_DOCKER_API_VERSION})


def build_kubernetes_pod(template, **values):
    return render_job("kubernetes", template, **values)[2].job_manifest["spec"]["template"]["spec"]


def build_ecs_requests(template, **values):
    import botocore.session
    from botocore.validate import validate_parameters

    worker, run, job = render_job("ecs", template, **values)
    definition = worker._prepare_task_definition(job, "us-east-1", run)
    worker._validate_task_definition(definition, job)
    # Otherwise the worker queries AWS for the default network.
    job.task_run_request["networkConfiguration"] = {"awsvpcConfiguration": {"subnets": ["s"]}}
    request = worker._prepare_task_run_request(job, definition, "arn", True)
    model = botocore.session.get_session().get_service_model("ecs")
    validate_parameters(definition, model.operation_model("RegisterTaskDefinition").input_shape)
    validate_parameters(request, model.operation_model("RunTask").input_shape)
    return definition, request


@parametrize_gpu
def test_docker_requests_gpus_only_on_a_gpu_pool(gpu):
    from docker.types import DeviceRequest

    request = build_docker_request(build_job_template("docker", gpu=gpu))
    assert request["image"] == ("fairbios:gpu" if gpu else "fairbios:cpu")
    assert request["environment"]["DO_NOT_TRACK"] == "1"
    gpu_requests = [DeviceRequest(driver="nvidia", count=-1, capabilities=[["gpu"]])]
    assert request["host_config"].get("DeviceRequests") == (gpu_requests if gpu else None)


@parametrize_gpu
def test_kubernetes_requests_gpus_only_on_a_gpu_pool(gpu):
    pod = build_kubernetes_pod(build_job_template("kubernetes", gpu=gpu), image="mine:1")
    (container,) = pod["containers"]
    assert container["image"] == "mine:1"
    assert container["args"][:3] == ["prefect", "flow-run", "execute"]
    limits = {"cpu": "4", "nvidia.com/gpu": 1} if gpu else {"cpu": "8"}
    assert container["resources"]["limits"] == limits | {"memory": "14Gi"}
    assert [toleration["key"] for toleration in pod.get("tolerations", [])] == [
        "nvidia.com/gpu"
    ] * gpu
    assert container["envFrom"] == [{"secretRef": {"name": "fairbios", "optional": True}}]
    assert "{{" not in json.dumps(pod)


@parametrize_gpu
def test_ecs_requests_gpus_only_on_a_gpu_pool(gpu):
    definition, request = build_ecs_requests(build_job_template("ecs", gpu=gpu), image="mine:1")
    (container,) = definition["containerDefinitions"]
    assert container["image"] == "mine:1"
    assert container.get("resourceRequirements") == (
        [{"type": "GPU", "value": "1"}] if gpu else None
    )
    assert request["launchType"] == ("EC2" if gpu else "FARGATE")


def test_a_fargate_run_fits_the_default_quota_of_6_vcpus():
    definition, _ = build_ecs_requests(build_job_template("ecs", gpu=False))
    assert (int(definition["cpu"]), int(definition["memory"])) == (4096, 16384)


def test_ecs_omits_the_password_from_requests_if_a_secret_arn_is_set():
    from prefect.settings import temporary_settings

    template = build_job_template("ecs", gpu=True)
    roles = {"execution_role_arn": "role", "prefect_api_auth_string_secret_arn": "secret"}
    with temporary_settings({"api.auth_string": "user:hidden"}):
        assert "user:hidden" in str(build_ecs_requests(template))
        assert "user:hidden" not in str(build_ecs_requests(template, **roles))


def test_the_unmodified_templates_request_a_gpu():
    docker, kubernetes, ecs = (
        json.loads((INFRA_DIRECTORY / "work-pools" / f"{pool_type}.json").read_text())
        for pool_type in POOL_TYPES
    )
    assert build_docker_request(docker)["host_config"]["DeviceRequests"]
    (container,) = build_kubernetes_pod(kubernetes, gpus=2)["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == 2
    assert build_ecs_requests(ecs)[0]["containerDefinitions"][0]["resourceRequirements"]


@parametrize_gpu
@pytest.mark.parametrize("pool_type", POOL_TYPES)
def test_every_variable_is_used_and_every_default_valid(pool_type, gpu):
    template = build_job_template(pool_type, gpu=gpu)
    variables = template["variables"]["properties"]
    used_names = set(re.findall(r"{{ (\w+) }}", json.dumps(template["job_configuration"])))
    assert used_names == set(variables)
    defaults = {
        name: schema["default"] for name, schema in variables.items() if "default" in schema
    }
    jsonschema.validate(defaults, template["variables"])
