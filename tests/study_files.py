"""Spectra and features of a file, as whole tables."""

from contextlib import contextmanager

from batchbrew.engine.job import start_job
from batchbrew.formats.io.sources import SPECTRA, find_sources
from batchbrew.formats.tables.frames import is_frame
from batchbrew.retrieval.spectra.features import merged_features
from batchbrew.retrieval.spectra.reading import read_dataset


@contextmanager
def datasets(given, extra=(), **options):
    sources = [] if is_frame(given) else find_sources(given, kinds=SPECTRA)
    with start_job(options, sources, (), recipe=tuple) as job:
        yield read_dataset(job.engine, given, sources, extra)


def read_spectra(given, extra=(), **options):
    with datasets(given, extra, **options) as both:
        return tuple(dataset.collect("Collecting") for dataset in both)


def read_features(given, **options):
    with datasets(given, **options) as both:
        return merged_features(*both, 10).collect("Collecting").sort("run", "feature_id")


def block(fields, peaks="30.0338 80\n"):
    return "BEGIN IONS\n" + fields.replace(";", "\n") + f"\n{peaks}END IONS\n"
