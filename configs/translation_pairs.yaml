# Parallel text: Moses cuts the English and jieba the Chinese. Give each a `vocab` to get ids.
job: tokenize
inputs: samples/examples/translations.jsonl
output: out/translations
keep: [id]
text_column: en
tokenizer: moses:en
extra_columns:
  zh: jieba
append_eos: true
eos_token: </s>
