"""Bad records as a second output."""

from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.typehints.decorators import no_annotations

from tokenmill.formats.reading.chunks import Reject


class SplitRejects(beam.PTransform[PCollection[Any], tuple[PCollection[Any], PCollection[Reject]]]):
    """Part a mixed collection with two filters. Beam's Dask runner gets tagged outputs wrong."""

    @no_annotations  # type: ignore[untyped-decorator]  # Beam warns of a hint that is a tuple
    def expand(self, mixed: PCollection[Any]) -> tuple[PCollection[Any], PCollection[Reject]]:
        good = mixed | "Good" >> beam.Filter(lambda element: not isinstance(element, Reject))
        bad = mixed | "Rejects" >> beam.Filter(lambda element: isinstance(element, Reject))
        return good, bad
