"""Runs the code blocks of a documentation page in the current directory."""

import ast
import tomllib
from pathlib import Path

from click.testing import CliRunner

from fairbios.cli.main import main
from fairbios.measures.audit.registry import AUDIT_MEASURES
from fairbios.measures.classification.registry import MEASURES
from fairbios.mitigations.arm import MITIGATIONS
from fairbios.mitigations.dialogue.registry import DEBIAS_METHODS
from fairbios.mitigations.encoders.registry import METHODS
from fairbios.models.catalog import MODELS
from tests.support.audits import write_text_files
from tests.support.contexts import run_commands_inline
from tests.support.fakes import HUB_DATASET
from tests.support.services import BIN_DIRECTORY, Service, run_program, wait_until


class ExampleRunner:
    """Runs each command in a subprocess, and all Python blocks in one shared namespace."""

    def __init__(self, monkeypatch, mirror):
        self.monkeypatch = monkeypatch
        self.namespace = {}
        self.address_overrides = {"hf://datasets/LabHC/bias_in_bios": HUB_DATASET}
        self.offline_flags = {"--base-url": mirror.url, "--data": str(Path("benchmarks").resolve())}

    def run_block(self, block):
        """Write a file block to disk, or execute a Python or shell block."""
        if block.filename:
            write_text_files(Path(), {block.filename: block.text})
        elif block.language == "python":
            self.run_python(block.text)
        for command in block.commands:
            match command:
                case ["fairbios", *arguments]:
                    self.run_cli(self.redirect_to_loopback(arguments))
                case ["pip", "install", directory]:
                    self.install_plugin(Path(directory).resolve())
                case _:
                    raise AssertionError(f"Unsupported command {command}. Mark its block `unrun`.")

    def redirect_to_loopback(self, arguments):
        """Return `arguments` with remote addresses and data sources replaced by local fakes."""
        for address, replacement in self.address_overrides.items():
            arguments = [argument.replace(address, replacement) for argument in arguments]
        flags = {flag for option in main.commands[arguments[0]].params for flag in option.opts}
        for flag in (flags & self.offline_flags.keys()) - set(arguments):
            arguments += [flag, self.offline_flags[flag]]
        return arguments

    def run_cli(self, arguments):
        """Run `fairbios` with `arguments`, and assert that it succeeds."""
        if arguments[0] == "serve":
            return self.run_serve_command(arguments)
        result = run_program("fairbios", *arguments)
        assert result.returncode == 0, f"{arguments}\n{result.stderr}"
        return None

    def run_serve_command(self, arguments):
        """Run `fairbios serve`, which never exits, until its first flow run writes a report."""
        report_path = Path(arguments[arguments.index("--out") + 1], "report.html")
        report_path.unlink(missing_ok=True)
        command = [BIN_DIRECTORY / "fairbios", *arguments, "--port", 0, "--home", "serve-home"]
        with Service(command, Path("serve.log")) as server:
            wait_until(report_path.exists, server)

    def run_python(self, code):
        """Execute `code`. An expression's trailing comment, if a literal, is its expected repr."""
        lines = code.splitlines()
        for statement in ast.parse(code).body:
            source = ast.unparse(statement)
            if not isinstance(statement, ast.Expr):
                exec(source, self.namespace)
                continue
            value = eval(source, self.namespace)
            expected_repr = lines[statement.end_lineno - 1].partition("  # ")[2]
            if expected_repr.startswith(("'", "(", "[")):
                assert repr(value) == expected_repr, source

    def install_plugin(self, directory):
        """Register the entry points of a project as pip would, but without a build backend."""
        project = tomllib.loads((directory / "pyproject.toml").read_text())["project"]
        entry_point_lines = [
            line
            for group, entry_points in project["entry-points"].items()
            for line in (f"[{group}]", *map(" = ".join, entry_points.items()))
        ]
        files = {"METADATA": "Name: {name}\nVersion: {version}\n".format(**project)}
        files["entry_points.txt"] = "\n".join(entry_point_lines)
        write_text_files(directory / "{name}-{version}.dist-info".format(**project), files)
        self.monkeypatch.syspath_prepend(directory)
        self.monkeypatch.setenv("PYTHONPATH", str(directory), prepend=":")
        clear_entry_point_caches()


class InProcessExampleRunner(ExampleRunner):
    """Runs each command in this process, without Prefect."""

    def __init__(self, monkeypatch, mirror):
        super().__init__(monkeypatch, mirror)
        run_commands_inline(monkeypatch)

    def run_cli(self, arguments):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{arguments}\n{result.output}"


def clear_entry_point_caches():
    """Make every registry load its entry points again."""
    for registry in (AUDIT_MEASURES, DEBIAS_METHODS, MEASURES, METHODS, MITIGATIONS, MODELS):
        vars(registry).pop("_entries", None)
