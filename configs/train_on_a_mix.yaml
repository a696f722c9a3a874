# Train a tokenizer as if the corpus were 70% stories and 30% other languages.
job: train
sources:
  - {name: stories, inputs: samples/corpus/stories.jsonl, weight: 7}
  - {name: languages, inputs: samples/corpus/languages.jsonl, weight: 3}
vocab_size: 500
output: out/trained-on-a-mix
