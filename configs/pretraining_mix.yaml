# A pretraining set from two sources: 3,000 tokens, packed, shuffled, with a validation split.
job: tokenize
tokenizer: samples/tokenizer.json
output: out/mix
sources:
  - name: stories
    inputs: [samples/corpus/stories.jsonl, samples/corpus/notes.jsonl]
    weight: 3
  - name: questions
    inputs: samples/examples/questions.jsonl
    text_column: question
    weight: 1
token_budget: 3k
allow_repeats: true  # the samples are tiny
split: {validation: 0.3}
pack: 64
drop_remainder: true
shuffle: 1
format: bin
shards: 1
