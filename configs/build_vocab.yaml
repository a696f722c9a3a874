# tokenmill run configs/build_vocab.yaml
# The keys are the flags of `tokenmill vocab --help`. configs/apply_vocab.yaml uses the result.
job: vocab
inputs: samples/corpus/*.jsonl
tokenizer: whitespace
min_count: 2
reserved_token: [<pad>]
special_token: [pad=<pad>]
output: out/vocab
