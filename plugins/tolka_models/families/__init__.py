"""The code of families whose YAML needs a condition or a formula."""
