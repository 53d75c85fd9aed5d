"""CPU seconds of matchms 1.0's cosine searches, as JSON. `library_search.py speed` runs this.

It needs only matchms. Building its objects and compiling are not timed.
"""

import json
import sys
import time

import numpy as np
from matchms import SpectraCollection, Spectrum
from matchms.similarity import CosineFlash, CosineGreedy

PPM, FRAGMENT_DA = 10, 0.003
MOST_PAIRS = 10_000
BLOCK = 1_000


def load(path):
    arrays = dict(np.load(path))
    cuts = np.cumsum(arrays["lengths"])[:-1]
    peaks = np.split(arrays["mzs"], cuts), np.split(arrays["intensities"], cuts)
    return [
        Spectrum(mzs, intensities, {"precursor_mz": mz}, metadata_harmonization=False)
        for mz, mzs, intensities in zip(arrays["precursor_mz"].tolist(), *peaks, strict=True)
    ]


def windows(study, library):
    listed, asked = (np.array([s.get("precursor_mz") for s in side]) for side in (library, study))
    return [np.searchsorted(listed, asked * (1 + sign * PPM / 1e6)) for sign in (-1, 1)]


def indexed(study, library):
    """In blocks by precursor, so that an index holds little besides the windows."""
    cosine = CosineFlash(
        tolerance=FRAGMENT_DA, identity_precursor_tolerance=PPM, identity_use_ppm=True
    )
    (firsts, ends), seconds = windows(study, library), 0.0
    for start in range(0, len(study), BLOCK):
        rows = slice(start, start + BLOCK)
        asked = SpectraCollection(study[rows])
        listed = SpectraCollection(library[firsts[start] : ends[rows][-1]])
        started = time.process_time()
        cosine.search_topk(asked, cosine.build_index(listed), k=1, progress_bar=False)
        seconds += time.process_time() - started
    return seconds


def greedy(study, library):
    """Scaled up from a sample of the pairs in the precursor windows."""
    firsts, ends = windows(study, library)
    rng, sizes = np.random.default_rng(0), ends - firsts
    queries = rng.choice(len(study), MOST_PAIRS, p=sizes / sizes.sum())
    entries = rng.integers(firsts[queries], ends[queries])
    cosine, started = CosineGreedy(tolerance=FRAGMENT_DA), time.process_time()
    for query, entry in zip(queries, entries, strict=True):
        cosine.pair(study[query], library[entry])
    return (time.process_time() - started) * sizes.sum() / MOST_PAIRS


if __name__ == "__main__":
    study, library = map(load, sys.argv[1:])
    seconds = {}
    for name, search in ("CosineGreedy", greedy), ("CosineFlash", indexed):
        search(library[:100], library[:100])
        seconds[name] = round(min(search(study, library) for _ in range(3)), 2)
    print(json.dumps(seconds))
