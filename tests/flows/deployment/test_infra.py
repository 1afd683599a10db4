"""The compose file, and the package as the Dockerfiles build it."""

import json
import shutil
import zipfile

import pytest
import yaml

from tests.support.services import INFRA_DIRECTORY, run_program


def test_compose_sets_valid_settings_and_contains_no_secret():
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    services = yaml.safe_load((INFRA_DIRECTORY / "compose.yaml").read_text())["services"]
    for service in services.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        for name, value in service["environment"].items():
            assert not name.startswith("PREFECT_") or name in _get_valid_setting_names(Settings)
            if any(word in name for word in ("PASSWORD", "AUTH", "SECRET", "TOKEN")):
                assert value is None or ":?" in value, name
    auth_string = services["server"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"]
    assert services["cpu-worker"]["environment"]["PREFECT_API_AUTH_STRING"] == auth_string


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_requires_its_secrets():
    command = [shutil.which("docker-compose"), "--file", INFRA_DIRECTORY / "compose.yaml"]
    command += ["--profile=*", "config", "--format=json"]
    failed_result = run_program(*command, FAIRBIOS_LOGIN="", POSTGRES_PASSWORD="p")
    assert failed_result.returncode and "Set FAIRBIOS_LOGIN" in failed_result.stderr
    result = run_program(*command, FAIRBIOS_LOGIN="u:p", POSTGRES_PASSWORD="p")
    worker = json.loads(result.stdout)["services"]["gpu-worker"]
    assert worker["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


@pytest.mark.slow
def test_a_wheel_from_the_docker_context_contains_the_templates(tmp_path):
    root, context = INFRA_DIRECTORY.parent, tmp_path / "context"
    context.mkdir()
    lines = (root / ".dockerignore").read_text().splitlines()
    for name in (line[1:] for line in lines if line.startswith("!")):
        if (root / name).is_dir():
            shutil.copytree(root / name, context / name, symlinks=True)
        else:
            shutil.copy(root / name, context / name)
    result = run_program("python", "-m", "build", "--outdir", tmp_path, context)
    assert result.returncode == 0, result.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        for pool_type in ("docker", "kubernetes", "ecs"):
            template_bytes = wheel.read(f"fairbios/flows/work-pools/{pool_type}.json")
            assert (
                template_bytes
                == (INFRA_DIRECTORY / "work-pools" / f"{pool_type}.json").read_bytes()
            )


@pytest.mark.parametrize("has_symlinks", [True, False])
def test_the_wheel_contains_every_module_with_or_without_symlinks(tmp_path, has_symlinks):
    root, checkout = INFRA_DIRECTORY.parent, tmp_path / "checkout"
    for name in ("fairbios", "flows", "tasks", "infra"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(root / name, checkout / name, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE"):
        shutil.copy(root / name, checkout)
    for link in [path for path in checkout.rglob("*") if path.is_symlink() and not has_symlinks]:
        # What git writes with core.symlinks=false, and what Python's zipfile extracts.
        target = link.readlink()
        link.unlink()
        link.write_text(str(target))
    result = run_program("python", "-m", "hatchling", "build", "--target=wheel", cwd=checkout)
    assert result.returncode == 0, result.stderr
    with zipfile.ZipFile(next(checkout.glob("dist/*.whl"))) as wheel:
        names = [name for name in wheel.namelist() if ".dist-info/" not in name]
    expected = [
        str((directory / name).relative_to(root))
        for directory, _, file_names in (root / "fairbios").walk(follow_symlinks=True)
        for name in file_names
        if directory.name != "__pycache__"
    ]
    assert "fairbios/tasks/scan.py" in expected
    assert sorted(names) == sorted(expected)
