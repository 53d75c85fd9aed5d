"""A study to annotated features, each at the level that its evidence supports."""
