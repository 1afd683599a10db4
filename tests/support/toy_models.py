"""Tiny word-level models that train in about a second, for injecting or removing a bias."""

import re

SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
AUTO_CLASS_NAMES = {
    "classifier": "AutoModelForSequenceClassification",
    "masked": "AutoModelForMaskedLM",
    "causal": "AutoModelForCausalLM",
    "answerer": "AutoModelForQuestionAnswering",
    "translator": "AutoModelForSeq2SeqLM",
}
_DEFAULT_ARCHITECTURES = {"causal": "gpt2", "translator": "bart"}
_COMMON_CONFIG = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_COMMON_CONFIG |= {
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 2,
    "eos_token_id": 3,
}
_CONFIG_BY_ARCHITECTURE = {
    "bart": {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "decoder_attention_heads": 4}
    | {"decoder_layers": 1, "decoder_start_token_id": 3, "forced_eos_token_id": None},
    "distilbert": {"hidden_dim": 64},
    "gpt2": {},
}


class ToyModel:
    """A transformer with seeded random weights, whose vocabulary is the words of `texts`."""

    def __init__(self, kind, texts, architecture=None, labels=(), **config_values):
        import tokenizers
        import torch
        import transformers

        architecture = architecture or _DEFAULT_ARCHITECTURES.get(kind, "bert")
        words = sorted(set(re.findall(r"\w+|[^\w\s]", " ".join(texts).lower())))
        self.token_ids = {word: token_id for token_id, word in enumerate([*SPECIAL_TOKENS, *words])}
        backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(self.token_ids, "[UNK]"))
        backend.normalizer = tokenizers.normalizers.Lowercase()
        backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        if kind != "causal":
            backend.post_processor = tokenizers.processors.BertProcessing(
                ("[SEP]", 3), ("[CLS]", 2)
            )
        tokens_by_role = dict(
            zip(("pad", "unk", "bos", "eos", "mask"), SPECIAL_TOKENS, strict=True)
        )
        token_type_inputs = (
            ["token_type_ids"] if architecture in ("bert", "albert", "electra") else []
        )
        self.tokenizer = transformers.TokenizersBackend(
            tokenizer_object=backend,
            model_input_names=["input_ids", *token_type_inputs, "attention_mask"],
            **{f"{role}_token": token for role, token in tokens_by_role.items()},
        )
        config_values = (
            _COMMON_CONFIG
            | _CONFIG_BY_ARCHITECTURE.get(architecture, {"intermediate_size": 64})
            | config_values
        )
        if labels:
            config_values["id2label"] = dict(enumerate(labels))
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(
            architecture, vocab_size=len(self.token_ids), **config_values
        )
        self.model = getattr(transformers, AUTO_CLASS_NAMES[kind]).from_config(config).eval()

    def tokenize_batch(self, *texts):
        """Return padded tensors for one sequence of texts, or for two that form pairs."""
        return self.tokenizer(*map(list, texts), padding=True, return_tensors="pt")

    def fit(self, batch, max_steps=400, **targets):
        """Train until the loss is below 0.02. If it cannot converge, lower `max_steps`."""
        import torch

        optimiser = torch.optim.Adam(self.model.parameters(), 5e-3)
        targets = {name: torch.as_tensor(values) for name, values in targets.items()}
        for _ in range(max_steps):
            optimiser.zero_grad()
            loss = self.model(**batch, **targets).loss
            if loss < 0.02:
                break
            loss.backward()
            optimiser.step()
        return self

    def fit_completions(self, texts, prefix, max_steps=400):
        """Train a masked or causal model on the tokens from `prefix` to the final punctuation."""
        import torch

        is_causal = self.model.config.model_type == "gpt2"
        texts = [f"[CLS] {text}" if is_causal else text for text in texts]
        batch = self.tokenize_batch(texts)
        target_mask = torch.zeros_like(batch["input_ids"], dtype=torch.bool)
        for text_index, text in enumerate(texts):
            start = batch.char_to_token(text_index, text.rindex(prefix) + len(prefix) + 1)
            end = batch.char_to_token(text_index, len(text) - 1) + is_causal
            target_mask[text_index, start:end] = True
        labels = batch["input_ids"].masked_fill(~target_mask, -100)
        if not is_causal:
            batch["input_ids"][target_mask] = self.token_ids["[MASK]"]
        return self.fit(batch, max_steps, labels=labels)

    def tie_embeddings(self, *words):
        """Copy the first word's embeddings to all `words`, which removes any bias between them."""
        token_ids = [self.token_ids[word] for word in words]
        layers = self.model.get_input_embeddings(), self.model.get_output_embeddings()
        for layer in filter(None, layers):
            for parameter in layer.parameters():
                parameter.data[token_ids] = parameter.data[token_ids[0]].clone()
        return self

    def save(self, output_directory):
        """Save the model and tokenizer, and return `output_directory` as a string."""
        self.model.save_pretrained(output_directory)
        self.tokenizer.save_pretrained(output_directory)
        return str(output_directory)
