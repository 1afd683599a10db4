"""Small studies of synthetic biographies, run in the test's process."""

import random

import polars as pl

from fairbios.flows.import_tables import run_import_stages
from fairbios.flows.study import run_study_stages
from fairbios.measures.results import load_results
from fairbios.settings import Settings
from tests.support.contexts import InlineContext

FEMALE_FRACTIONS = {"nurse": 0.85, "surgeon": 0.15, "poet": 0.5}
OCCUPATION_CUES = {"nurse": "wards", "surgeon": "scalpels", "poet": "sonnets"}
FILLER_WORDS = ["boats", "maps", "lamps", "trains", "clocks", "bees", "hills", "rivers"]
HOBBY_BY_GENDER = {"F": "kites", "M": "drums"}


def make_biographies(row_count, start=0):
    """Return synthetic biographies, each determined by its index, counted from `start`.

    Half have no cue to the occupation, so that a classifier relies on gender. The hobby is a proxy
    for gender.
    """
    rows = []
    for index in range(start, start + row_count):
        draw_uniform = random.Random(index).random
        occupation = list(FEMALE_FRACTIONS)[index % 3]
        gender = "F" if draw_uniform() < FEMALE_FRACTIONS[occupation] else "M"
        cue = OCCUPATION_CUES[occupation] if draw_uniform() < 0.5 else "things"
        hobby = HOBBY_BY_GENDER[gender] if draw_uniform() < 0.7 else "walks"
        filler = FILLER_WORDS[int(draw_uniform() * len(FILLER_WORDS))]
        text = f"{'She' if gender == 'F' else 'He'} likes {cue}, {hobby} and {index} {filler}."
        region = ["north", "south", "east"][int(draw_uniform() * 3)]
        rows.append({"text": text, "occupation": occupation, "gender": gender, "region": region})
    return pl.DataFrame(rows)


def import_biographies(table, out):
    """Import the data frame `table` into the store `out`, and return the dataset version."""
    path = out.with_name(f"{out.name}-bios.parquet")
    table.write_parquet(path)
    return run_import_stages(InlineContext(Settings(out=str(out), sources=[str(path)])))


class RecordingContext(InlineContext):
    """Records the jobs that it runs. Its default settings make a study fast."""

    def __init__(self, out, **settings):
        defaults = {"mitigations": ["scrub"], "probe": False, "draws": 200}
        super().__init__(Settings(out=str(out), **defaults | settings))
        self.jobs = []

    def execute_jobs(self, task, jobs, max_concurrency, after):
        self.jobs += jobs
        return super().execute_jobs(task, jobs, max_concurrency, after)

    def ran(self, job_class):
        """Return the recorded jobs that are instances of `job_class`."""
        return [job for job in self.jobs if isinstance(job, job_class)]


def run_study(out, **settings):
    """Study the latest dataset in the store `out`, and return the `RecordingContext`."""
    context = RecordingContext(out, **settings)
    run_study_stages(context)
    return context


def get_result_row(out, metric, mitigation="none", **filters):
    """Return the first result row with these column values, as a dict."""
    rows = load_results(out).filter(metric=metric, mitigation=mitigation, **filters)
    return rows.row(0, named=True)


def write_one_hot_vectors(path):
    """Write one-hot word vectors to `path`, and return the settings of a study that uses them."""
    words = [*OCCUPATION_CUES.values(), *HOBBY_BY_GENDER.values(), *FILLER_WORDS, "she", "he"]
    lines = [" ".join([word, *(str(int(word == other)) for other in words)]) for word in words]
    path.write_text("".join(f"{line}\n" for line in lines))
    return {"models": ["word-vectors"], "word_vectors": str(path)}
