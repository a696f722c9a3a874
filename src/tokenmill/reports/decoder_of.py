"""Find the tokenizer and the vocabulary that an output was made with."""

from collections.abc import Mapping
from typing import Any

from tokenmill.errors import ModelError
from tokenmill.jobs.sources import make_builder
from tokenmill.output.manifest import Manifest
from tokenmill.output.output_folder import OutputFolder
from tokenmill.output.plan import load_plan
from tokenmill.reports.marking import Decoder
from tokenmill.reports.reencode import recorded_job
from tokenmill.tokenizers.loading import load
from tokenmill.tokenizers.options import make_tokenizer


def decoder_of(folder: OutputFolder, manifest: Manifest, overrides: Mapping[str, Any]) -> Decoder:
    """Files that have changed since the job ran are refused, as they would decode its ids to the wrong text."""
    plan = load_plan(folder)
    if plan and plan.arrivals and manifest.options.get("tokenizer"):
        job = recorded_job(folder, manifest, plan, overrides)
        if job.chat_column and manifest.tokenizer:  # decoding does not need the template, which may have moved
            tokenizer, vocab = make_tokenizer(job), None
            is_same = tokenizer.fingerprint == manifest.tokenizer.fingerprint
        else:
            builder = make_builder(job)
            tokenizer, vocab = builder.tokenizer, builder.vocab
            is_same = builder.fingerprint == plan.settings.content
    else:  # written by a Beam transform or from stored ids, which record the tokenizer's name but not its options
        recorded = manifest.tokenizer
        if not (spec := overrides.get("tokenizer") or (recorded and recorded.name)):
            raise ModelError("the manifest names no tokenizer")
        tokenizer, vocab = load(spec), None
        is_same = tokenizer.has_ids and (recorded is None or tokenizer.fingerprint == recorded.fingerprint)
    if not is_same:
        raise ModelError(f"{tokenizer.name} or its vocabulary is not the one that the job used")
    if tokenizer.takes == "integers":
        raise ModelError(f"{tokenizer.name} has no text to decode to")
    return Decoder(tokenizer, vocab)
