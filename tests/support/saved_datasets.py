"""Writes the layout of `save_to_disk` without importing `datasets`, which takes seconds."""

import json
import math

import pyarrow as pa


def save_dataset(directory, data, shard_count=1, **class_names):
    directory.mkdir(parents=True, exist_ok=True)
    features = {key: {"_type": "ClassLabel", "names": names} for key, names in class_names.items()}
    table = pa.table(data, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    filenames = [f"data-{index:05}-of-{shard_count:05}.arrow" for index in range(shard_count)]
    shard_size = math.ceil(table.num_rows / shard_count)
    for index, filename in enumerate(filenames):
        with pa.ipc.new_stream(directory / filename, table.schema) as writer:
            writer.write_table(table.slice(index * shard_size, shard_size))
    state = {"_data_files": [{"filename": filename} for filename in filenames]}
    (directory / "state.json").write_text(json.dumps(state))
    (directory / "dataset_info.json").write_text(json.dumps({"features": features}))


def save_dataset_dict(directory, data_by_split, **class_names):
    for split, data in data_by_split.items():
        save_dataset(directory / split, data, **class_names)
    (directory / "dataset_dict.json").write_text(json.dumps({"splits": list(data_by_split)}))
