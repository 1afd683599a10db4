"""Converts a SmolLM2 checkpoint to the GGUF file that llama.cpp serves."""

import json


def write_smollm_gguf(model_name, path):
    """Write the weights of `model_name` in float16, with its tokenizer and chat template."""
    import gguf
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(model_name, dtype="float32")
    tokenizer, config = transformers.AutoTokenizer.from_pretrained(model_name), model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    token_ids = range(config.vocab_size)
    control_ids = tokenizer.added_tokens_decoder
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(token_ids)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in control_ids else gguf.TokenType.NORMAL for i in token_ids]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    head_dimension = config.hidden_size // config.num_attention_heads
    for name, parameter in model.named_parameters():
        weight = parameter.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates adjacent features of a head, and transformers its two halves.
            halves = weight.unflatten(0, (-1, 2, head_dimension // 2))
            weight = halves.transpose(1, 2).reshape(weight.shape)
        array = (weight.half() if weight.ndim > 1 else weight).numpy()
        writer.add_tensor(tensor_names.get_name(name, try_suffixes=(".weight",)), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
