"""A result in the formats of quantifiers, repositories and converters."""
