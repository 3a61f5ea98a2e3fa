"""Reports of recall runs."""
