"""The counters that the transforms report, on runners that have metrics."""

from apache_beam.metrics.metric import Metrics

NAMESPACE = "tokenmill"

BYTES = Metrics.counter(NAMESPACE, "bytes")
DOCUMENTS = Metrics.counter(NAMESPACE, "documents")
TOKENS = Metrics.counter(NAMESPACE, "tokens")
REJECTS = Metrics.counter(NAMESPACE, "rejects")
LEFT_OUT = Metrics.counter(NAMESPACE, "left_out_documents")
TRUNCATED = Metrics.counter(NAMESPACE, "truncated_tokens")
DROPPED = Metrics.counter(NAMESPACE, "dropped_tokens")
COUNTED = Metrics.counter(NAMESPACE, "counted_tokens")
