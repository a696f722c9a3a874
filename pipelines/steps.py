"""Steps for a job: tokenmill tokenize ... --step pipelines/steps.py:drop_short"""

import pyarrow as pa
import pyarrow.compute as pc

LEAST_CHARACTERS = 60


def drop_short(batch: pa.RecordBatch) -> pa.RecordBatch:
    return batch.filter(pc.greater_equal(pc.utf8_length(batch["text"]), LEAST_CHARACTERS))
