# tokenmill run configs/count_tokens.yaml
# How often a subword model uses each of its tokens, and in how many documents.
job: vocab
inputs: samples/corpus/*.jsonl
tokenizer: samples/tokenizer.json
document_frequency: true
output: out/counts
