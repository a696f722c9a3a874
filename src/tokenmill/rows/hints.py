"""What to say to someone who passes a keyword of transformers or of `Dataset.map`."""

HINTS = {
    "stride": "use overlap, with max_length",
    "return_overflowing_tokens": "use overlap (0 for windows that share nothing), with max_length",
    "padding": "use pad=True with max_length, or leave padding to the collator",
    "pad_to_multiple_of": "use pad=True with a max_length that is such a multiple, or leave padding to the collator",
    "remove_columns": "use keep to name the columns that stay; keep=[] drops them all",
    "return_length": "use lengths_only=True, which gives token_count in place of the ids",
    "return_offsets_mapping": "use offset_mapping=True; token_starts and token_ends are there by default",
    "return_attention_mask": "use attention_mask=True",
    "return_token_type_ids": "use token_type_ids=True",
    "return_special_tokens_mask": "use special_tokens_mask=True",
    "return_tensors": "call with_format on the resulting dataset",
    "is_split_into_words": "use words_column, and tags_column for labels",
    "text_pair": "use pair_column",
    "text_target": "use target_column",
    "src_lang": "use source_language",
    "tgt_lang": "use target_language",
    "split_special_tokens": "that is the default here; match_special_tokens=True turns it off",
    "batched": "records are always tokenized in batches",
    "batch_size": "batches are sized for you",
}
