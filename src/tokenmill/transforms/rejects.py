"""Bad records as a second output."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.typehints.decorators import no_annotations

from tokenmill.formats.reading.chunks import Reject


class WithRejects(beam.PTransform[Any, tuple[PCollection[Any], PCollection[Reject]]]):
    """`mix(input)` makes one collection of results and rejects, and `describe(results, input)` types the results."""

    def __init__(self, label: str, mix: Callable[[Any], PCollection[Any]], describe: Callable[..., Any]) -> None:
        super().__init__(label)
        self._mix, self._describe = mix, describe

    @no_annotations  # type: ignore[untyped-decorator]  # Beam warns of a hint that is a tuple
    def expand(self, given: Any) -> tuple[PCollection[Any], PCollection[Reject]]:
        mixed = self._mix(given)
        # Two filters, because Beam's Dask runner gets tagged outputs wrong.
        good = mixed | "Good" >> beam.Filter(lambda element: not isinstance(element, Reject))
        bad = mixed | "Rejects" >> beam.Filter(lambda element: isinstance(element, Reject))
        return self._describe(good, given), bad
