"""Turn sharded text corpora into token shards and vocabularies."""
