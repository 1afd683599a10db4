"""The peer of `fairbios.encode` on a CPU: all-MiniLM-L6-v2 in ONNX Runtime."""

import numpy as np

MODEL_NAME = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
ONNX_FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
MAX_TOKENS = 256


class OnnxEncoder:
    """The published ONNX export in `precision`, with all graph optimisations.

    Args:
        precision: A key of `ONNX_FILES`.
        thread_count: The number of intra-operator threads.
    """

    def __init__(self, precision: str, thread_count: int) -> None:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        model_path = hf_hub_download(ONNX_REPOSITORY, ONNX_FILES[precision])
        self.session = onnxruntime.InferenceSession(model_path, options, ["CPUExecutionProvider"])
        self.tokenizer = Tokenizer.from_file(hf_hub_download(ONNX_REPOSITORY, "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)

    def encode(self, texts: list[str], batch_size: int) -> np.ndarray:
        """Return unit vectors. Batches are sorted by token count, which minimises padding."""
        token_ids = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]
        lengths = np.array(list(map(len, token_ids)))
        order, sums = lengths.argsort(), []
        for batch in np.split(order, range(batch_size, len(texts), batch_size)):
            mask = np.arange(lengths[batch].max()) < lengths[batch, None]
            input_ids = np.zeros(mask.shape, np.int64)
            input_ids[mask] = np.concatenate([token_ids[index] for index in batch])
            inputs = {
                "input_ids": input_ids,
                "attention_mask": mask.astype(np.int64),
                "token_type_ids": np.zeros_like(input_ids),
            }
            states = self.session.run(["last_hidden_state"], inputs)[0]
            sums.append((mask[:, None].astype(np.float32) @ states)[:, 0])
        vectors = np.concatenate(sums)[order.argsort()]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
