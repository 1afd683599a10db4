"""The entry points for the table's "Python" and "Flow" columns.

Each `run_*` function runs in a new process, and reads and writes files in its working directory.
Imports are timed too, so each function imports only what it needs.
"""

from itertools import islice
from pathlib import Path
from typing import Any

import fairbios
from benchmarks.peers import ENCODER_NAME, INLP_ROUND_COUNT, read_json, write_json


def run_flow() -> None:
    """Run the flow named in the file `flow`, with the settings in settings.toml."""
    from fairbios.flows import pipeline
    from fairbios.flows.server import prefect_server

    with prefect_server():
        getattr(pipeline, Path("flow").read_text())(fairbios.Settings.load("settings.toml"))


def run_scan() -> None:
    """Scan pages.gz, and write the candidates' URLs to urls.json."""
    write_json("urls.json", fairbios.scan("pages.gz")["url"].to_list())


def run_extract() -> None:
    """Write the biographies of each text in texts.json to output.json."""
    bios_per_text = map(fairbios.extract, read_json("texts.json"))
    write_json("output.json", [[bio.text for bio in bios] for bios in bios_per_text])


def run_scrub() -> None:
    """Scrub the texts in texts.json into output.json."""
    write_json("output.json", list(map(fairbios.scrub, read_json("texts.json"))))


def run_swap() -> None:
    """Swap the gender of the texts in texts.json into output.json."""
    write_json("output.json", list(map(fairbios.swap, read_json("texts.json"))))


def run_encode() -> None:
    """Encode the texts in texts.json into vectors.npy."""
    import numpy as np

    np.save("vectors.npy", fairbios.encode(read_json("texts.json"), ENCODER_NAME, device="cpu"))


def run_head() -> None:
    """Fit a linear head, and write its predictions for held_out.npy to predictions.npy."""
    import numpy as np

    from fairbios.models.classifiers.heads import Head
    from fairbios.models.model import Examples
    from fairbios.models.options import Options

    vectors, labels = np.load("x.npy"), np.load("labels.npy")
    train_split = Examples(vectors, labels, range(len(labels)))
    head = Head("linear", Options(penalty=1, device="cpu"))
    classifier = head.fit(train_split, classes=labels.max() + 1)
    np.save("predictions.npy", classifier.predict(np.load("held_out.npy")).argmax(1))


def run_predict() -> None:
    """Classify texts.csv with the store's trained arm, and write predictions.csv."""
    import polars as pl

    table = pl.read_csv("texts.csv")
    table.with_columns(fairbios.load_arm("store").predict(table)).write_csv("predictions.csv")


def run_score() -> None:
    """Print the metrics of predictions.csv as JSON."""
    import polars as pl

    print(fairbios.score(*pl.read_csv("predictions.csv")).write_json())


def fit_projection(mitigation: Any, vectors: Any, groups: Any) -> Any:
    """Return the projection that a vector mitigation fits in at most `INLP_ROUND_COUNT` rounds."""
    from fairbios.mitigations.features import DenseFeatures
    from fairbios.models.projection import Projection

    steps = mitigation.projections(DenseFeatures.from_matrix(vectors), groups, groups)
    return Projection.from_steps(vectors.shape[1], list(islice(steps, INLP_ROUND_COUNT)))


def run_inlp() -> None:
    """Fit INLP, and project held_out.npy into erased.npy."""
    from fairbios.mitigations.vectors.inlp import Inlp

    _erase_held_out(Inlp())


def run_leace() -> None:
    """Fit LEACE, and project held_out.npy into erased.npy."""
    from fairbios.mitigations.vectors.leace import Leace

    _erase_held_out(Leace())


def _erase_held_out(mitigation: Any) -> None:
    import numpy as np

    projection = fit_projection(mitigation, np.load("x.npy"), np.load("groups.npy"))
    np.save("erased.npy", projection.apply(np.load("held_out.npy")))


def run_audit() -> None:
    """Run the audit that settings.toml describes, and print its rows as JSON."""
    settings = _read_settings()
    del settings["out"]
    rows = fairbios.audit(settings.pop("audit_models"), settings.pop("measures"), **settings)
    print(rows.write_json())


def run_debias() -> None:
    """Debias the model that settings.toml names."""
    settings = _read_settings()
    fairbios.debias(**{name.removeprefix("debias_"): value for name, value in settings.items()})


def _read_settings() -> dict[str, Any]:
    import tomllib

    return tomllib.loads(Path("settings.toml").read_text())
