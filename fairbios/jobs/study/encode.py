"""The encode stage: a job that shards the texts without a vector, and a job for each shard.

Vectors are keyed by the hash of their text, so all text variants and dataset versions share them.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from fairbios.jobs.job import Job
from fairbios.jobs.study.text_variant import TextVariant
from fairbios.store.fingerprint import compute_fingerprint
from fairbios.store.integrity import inspect_outputs, is_valid_output
from fairbios.store.manifest import Manifest, Output
from fairbios.store.store import StagedOutput, Store

if TYPE_CHECKING:
    import polars as pl

    from fairbios.measures.intervals import Array
    from fairbios.models.model import Encoded, Encoder
    from fairbios.models.sources import ModelSource

ROWS_PER_SHARD = 2048
ENCODER_MEMORY_BYTES = 1_200_000_000
VECTORS_FILE = "vectors.safetensors"
HASHES_FILE = "hashes.parquet"


class EncodeJob(Job):
    """Encodes one shard of texts.

    Args:
        encoder: The frozen encoder.
        plan: The job whose output contains the shard's texts.
        shard_id: The fingerprint of the texts' hashes.
    """

    stage = "encode"
    output_directory = "vectors"
    version = 1
    uses_gpu = True

    def __init__(self, encoder: Encoder, plan: ShardPlanJob, shard_id: str) -> None:
        self.encoder = encoder
        self.plan = plan
        self.shard_id = shard_id

    @property
    def label(self) -> str:
        return f"shard {self.shard_id[:8]} of {self.plan.name}"

    def estimate_memory_bytes(self, store: Store) -> float:
        return ENCODER_MEMORY_BYTES

    def get_settings(self) -> dict[str, Any]:
        return {"encoder": self.encoder.identity, "texts": self.shard_id}

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        import polars as pl
        from safetensors.numpy import save_file

        plan_manifest = store.read_manifest(self.plan.output)
        with store.open_file(plan_manifest, f"{self.shard_id}.parquet") as path:
            shard = pl.read_parquet(path, glob=False)
        encoded = self.encoder.encode(shard["text"].to_list())
        tensors = {"vectors": encoded.vectors, "truncated": encoded.truncated}
        save_file(tensors, staged.directory / VECTORS_FILE)
        shard.select("hash").write_parquet(staged.directory / HASHES_FILE)
        staged.counts.update(encoded=shard.height, truncated=int(encoded.truncated.sum()))
        staged.details["width"] = encoded.vectors.shape[1]
        # Not in the fingerprint, because the same texts have the same vectors in every version.
        staged.extra_inputs.append(self.plan.dataset)


class ShardPlanJob(Job):
    """Hashes every text that a study passes to one encoder, and shards those without a vector.

    Args:
        name: The encoder's name in messages.
        encoder: The frozen encoder.
        variants: The text variants to encode, all of one dataset version.
        swap_all_rows: Encode the counterfactuals of all rows, not only of the test split.
        swap_flip_rows: Also encode the counterfactuals of the rows of `select_flip_rows`.
        reuse_shards: Reuse the shards that the store already has for this encoder.
    """

    stage = "encode"
    output_directory = "vectors"
    version = 1

    def __init__(
        self,
        name: str,
        encoder: Encoder,
        variants: list[TextVariant],
        *,
        swap_all_rows: bool,
        swap_flip_rows: bool = False,
        reuse_shards: bool,
    ) -> None:
        self.name = name
        self.encoder = encoder
        self.dataset = variants[0].dataset
        self.variants = list({variant.get_key(False): variant for variant in variants}.values())
        self.swap_all_rows = swap_all_rows
        self.swap_flip_rows = swap_flip_rows and not swap_all_rows
        self.reuse_shards = reuse_shards

    @property
    def label(self) -> str:
        return f"shard plan of {self.name}"

    def get_inputs(self) -> list[Output]:
        return [self.dataset]

    def get_settings(self) -> dict[str, Any]:
        return {
            "plan_for": self.encoder.identity,
            "shard_version": EncodeJob.version,
            "variants": [variant.identity for variant in self.variants],
            "all_evaluated": self.swap_all_rows,
        } | ({"flip_rows": True} if self.swap_flip_rows else {})

    def write_output(self, store: Store, staged: StagedOutput) -> None:
        import polars as pl

        hashes_by_shard = dict(self._iter_stored_hashes(store)) if self.reuse_shards else {}
        sharded_hashes = pl.concat([pl.Series("hash", [], pl.UInt64), *hashes_by_shard.values()])
        hashes_by_key, staged.details["new"] = {}, []
        for key, texts in self._iter_hashed_texts(store):
            hashes_by_key[key] = texts["hash"]
            is_sharded = pl.col("hash").is_in(sharded_hashes.implode())
            new_texts = texts.drop_nulls().unique("hash").filter(~is_sharded)
            sharded_hashes = pl.concat([sharded_hashes, new_texts["hash"]])
            staged.counts["new"] += new_texts.height
            for shard in new_texts.sort("hash").iter_slices(ROWS_PER_SHARD):
                shard_id = compute_fingerprint(shard["hash"].to_list())
                shard.write_parquet(staged.directory / f"{shard_id}.parquet")
                staged.details["new"].append(shard_id)
        pl.DataFrame(hashes_by_key).write_parquet(staged.directory / HASHES_FILE)
        required_hashes = pl.concat(list(hashes_by_key.values())).drop_nulls().unique()
        staged.counts["reused"] = len(required_hashes) - staged.counts["new"]
        if hashes_by_shard:
            shard_index = pl.concat(
                hashes.to_frame().with_columns(shard=pl.lit(str(output)))
                for output, hashes in hashes_by_shard.items()
            )
            is_required = pl.col("hash").is_in(required_hashes.implode())
            reused_shards = shard_index.filter(is_required)["shard"].unique().sort()
            staged.extra_inputs += map(Output.parse, reused_shards)

    def delete_if_stale(self, store: Store) -> None:
        """Delete this plan's output if a shard that it reuses is missing or corrupt."""
        if is_valid_output(store, self.output):
            states = inspect_outputs(store, self.list_reused_shards(store))
            if not all(isinstance(state, Manifest) for state in states):
                store.delete_output(self.output)

    def list_reused_shards(self, store: Store) -> list[Output]:
        """Return the earlier shards that this plan reuses. Its output must exist."""
        return [shard for shard in store.read_manifest(self.output).inputs if shard != self.dataset]

    def plan_encode_jobs(self, store: Store) -> list[EncodeJob]:
        """Return one job for each new shard. This plan's output must exist."""
        shard_ids = store.read_manifest(self.output).details["new"]
        return [EncodeJob(self.encoder, self, shard_id) for shard_id in shard_ids]

    def _iter_hashed_texts(self, store: Store) -> Iterator[tuple[str, pl.DataFrame]]:
        """Yield each variant key with the `text` and `hash` of every row, null if not encoded."""
        import polars as pl

        from fairbios.measures.statistics.cross_validation import (
            compute_seeded_hashes,
            select_flip_rows,
        )

        for variant in self.variants:
            rows = variant.read_rows(store).with_row_index()
            texts = rows.select(text="input", hash=compute_seeded_hashes(rows["input"], 0))
            yield variant.get_key(False), texts
            is_swapped = (rows["split"] == "test").to_numpy() | self.swap_all_rows
            swapped_rows = rows.filter(is_swapped | (select_flip_rows(rows) & self.swap_flip_rows))
            swapped = pl.Series(variant.get_counterfactual_texts(swapped_rows), dtype=pl.String)
            texts = swapped_rows.select(
                "index", text=swapped, hash=compute_seeded_hashes(swapped, 0)
            )
            aligned = rows.select("index").join(texts, "index", "left", maintain_order="left")
            yield variant.get_key(True), aligned.drop("index")

    def _iter_stored_hashes(self, store: Store) -> Iterator[tuple[Output, pl.Series]]:
        """Yield each valid shard of this encoder in the store, with the hashes of its texts."""
        for state in inspect_outputs(store, store.list_outputs(self.output_directory)):
            if isinstance(state, Manifest) and "texts" in state.settings:
                equivalent_job = EncodeJob(self.encoder, self, state.settings["texts"])
                if equivalent_job.output == state.output:
                    yield state.output, _read_hashes(store, state, "hash")


@dataclass(frozen=True)
class VectorReader:
    """Reads vectors from the shards of a `plan`."""

    plan: ShardPlanJob
    edit_source: ModelSource | None = None
    """A model that differs from the plan's encoder only by an edit, applied to the vectors."""

    def list_shards(self, store: Store) -> list[Output]:
        """Return the plan's reused and new shards."""
        return [
            *self.plan.list_reused_shards(store),
            *(job.output for job in self.plan.plan_encode_jobs(store)),
        ]

    def get_dimension(self, store: Store) -> int:
        """Return the dimension of the vectors."""
        return store.read_manifest(self.list_shards(store)[0]).details["width"]

    def read(self, store: Store, indices_by_key: dict[str, Array]) -> Encoded:
        """Return the concatenated vectors of the requested rows. It loads one shard at a time.

        Args:
            store: The store that contains the shards.
            indices_by_key: The dataset's row indices to read, by `TextVariant.get_key`.

        Raises:
            LookupError: The plan does not cover a requested row.
        """
        import numpy as np
        import polars as pl
        from safetensors.numpy import load_file

        from fairbios.models.model import Encoded

        plan_manifest = store.read_manifest(self.plan.output)
        requested_hashes = pl.concat(
            _read_hashes(store, plan_manifest, key).gather(indices)
            for key, indices in indices_by_key.items()
        )
        manifests = [store.read_manifest(shard) for shard in self.list_shards(store)]
        stored_locations = pl.concat(
            _read_hashes(store, manifest, "hash")
            .to_frame()
            .with_row_index("offset")
            .with_columns(shard=shard_index)
            for shard_index, manifest in enumerate(manifests)
        )
        requests = requested_hashes.to_frame("hash").with_row_index("row")
        locations = requests.join(stored_locations.unique("hash"), "hash")
        if missing_count := requests.height - locations.height:
            raise LookupError(f"{self.plan.output} lacks {missing_count} requested vectors")
        vectors = np.empty((requests.height, self.get_dimension(store)), np.float32)
        truncated, apply_edit = np.empty(requests.height, bool), self._load_edit()
        for (shard_index,), shard_locations in locations.group_by("shard"):
            with store.open_file(manifests[shard_index], VECTORS_FILE) as path:
                shard = load_file(path)
            rows, offsets = shard_locations["row"].to_numpy(), shard_locations["offset"].to_numpy()
            vectors[rows] = apply_edit(shard["vectors"][offsets])
            truncated[rows] = shard["truncated"][offsets]
        return Encoded(vectors, truncated)

    def _load_edit(self) -> Callable[[Array], Array]:
        if not self.edit_source:
            return lambda vectors: vectors
        from fairbios.models.transformers.frozen import FrozenTransformer

        options = cast(FrozenTransformer, self.plan.encoder).options
        return FrozenTransformer(self.edit_source, options).load_layers().apply_to_array


def _read_hashes(store: Store, manifest: Manifest, column: str) -> pl.Series:
    import polars as pl

    with store.open_file(manifest, HASHES_FILE) as path:
        return pl.read_parquet(path, columns=[column], glob=False).to_series()
