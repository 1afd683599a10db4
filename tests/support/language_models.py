"""Small language models with seeded random weights, and a maximum length of 64 tokens."""

from functools import cache

VOCABULARY_TEXT = "she he is a an the nurse pilot works in and of her his was said good bad . ,"
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
MASKED_ARCHITECTURES = [
    "bert",
    "roberta",
    "albert",
    "distilbert",
    "electra",
    "mpnet",
    "convbert",
    "modernbert",
]
CAUSAL_ARCHITECTURES = ["gpt2", "llama", "opt", "bloom", "gemma2"]

_COMMON_CONFIG = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_COMMON_CONFIG |= {"intermediate_size": 64, "max_position_embeddings": 64, "initializer_range": 0.2}
_COMMON_CONFIG |= {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
_CONFIG_BY_ARCHITECTURE = {
    "albert": {"embedding_size": 16},
    "convbert": {"embedding_size": 32},
    "distilbert": {"hidden_dim": 64},
    "electra": {"embedding_size": 16},
    "gemma2": {"num_key_value_heads": 2, "head_dim": 8, "sliding_window": 12},
    "modernbert": {"cls_token_id": 2, "sep_token_id": 3},
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 16, "init_std": 0.2},
}


@cache
def build_language_model(root, architecture, with_head=True):
    """Save a masked or causal model under `root`, optionally headless, and return its path."""
    import torch
    import transformers

    vocabulary = {
        token: token_id
        for token_id, token in enumerate([*SPECIAL_TOKENS, "##s", *VOCABULARY_TEXT.split()])
    }
    tokenizer = transformers.BertTokenizer(vocab=vocabulary, bos_token="[CLS]")
    config_values = (
        _COMMON_CONFIG
        | _CONFIG_BY_ARCHITECTURE.get(architecture, {})
        | {"vocab_size": len(vocabulary)}
    )
    auto_class_name = (
        "AutoModelForMaskedLM" if architecture in MASKED_ARCHITECTURES else "AutoModelForCausalLM"
    )
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **config_values)
    model = getattr(transformers, auto_class_name if with_head else "AutoModel").from_config(config)
    for parameter in model.parameters():
        # Biases are initialised to 0 and norm weights to 1, which would mask swapped parameters.
        if parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    output_directory = root / f"{architecture}-{'with' if with_head else 'without'}-head"
    model.save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    return str(output_directory)
