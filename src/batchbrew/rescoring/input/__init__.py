"""From a search's rows to matches that can be trusted, with each spectrum in one partition."""
