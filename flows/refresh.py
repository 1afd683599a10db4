"""The refresh flow: the scheduled run, which adds each crawl that Common Crawl publishes."""

from prefect import flow

from fairbios.crawl.sources import list_crawls, pin_sources
from fairbios.flows.execution.context import RunContext, logger
from fairbios.flows.run import run_all_stages
from fairbios.jobs.history import read_latest_crawl, record_latest_crawl
from fairbios.jobs.published_sources import PublishedDataset
from fairbios.jobs.report import REPORT_FILE
from fairbios.settings import Settings
from fairbios.settings.execution import StageName
from fairbios.store.store import Store


@flow(name="fairbios-refresh")
def refresh(settings: Settings, rerun_stage: StageName | None = None) -> str:
    """Add the crawls that were published since the last run, and update the study.

    It keeps every source of the latest dataset, regardless of `add` and `replace`.

    Args:
        settings: The same keys as a `--config` file.
        rerun_stage: A stage to run again although its outputs are valid.
    """
    store, crawls = Store(settings.out), list_crawls(settings)
    sources = _select_sources(settings, store, crawls)
    settings = settings.model_copy(update={"sources": sources, "add": True, "replace": False})
    with RunContext(settings, rerun_stage) as context:
        report = run_all_stages(context, is_scheduled=True)
    record_latest_crawl(store, crawls[0])
    logger.info("Report: %s", store.get_url(REPORT_FILE))
    return str(report)


def _select_sources(settings: Settings, store: Store, crawls: list[str]) -> tuple[str, ...]:
    """Return the published sources, those in `settings`, and the new `crawls` (latest first)."""
    published = PublishedDataset(store)
    built = published.record.unsampled_counts.keys()
    requested = pin_sources(settings) if settings.sources else ()
    # The first run adds only the latest crawl, not all since the one that the store holds.
    last_seen = read_latest_crawl(store)
    new_crawls = crawls[: crawls.index(last_seen)] if last_seen in crawls else crawls[:1]
    sources = tuple(sorted({*built, *requested, *new_crawls}))
    if not (sources or published.manifest):
        sources = tuple(crawls[:1])
    if added := [source for source in sources if source not in built]:
        logger.info("Adding %s.", ", ".join(added))
    else:
        logger.info("There is no new crawl.")
    return sources
