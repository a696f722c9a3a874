# tokenmill run configs/tokenize.yaml
# The keys are the flags of `tokenmill tokenize --help`.
job: tokenize
inputs: samples/corpus/*.jsonl
tokenizer: samples/tokenizer.json
output: out/tokenize
keep: [id]
offsets: char
