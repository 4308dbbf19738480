"""CTranslate2's classes and functions. `tolka` exports the public ones."""
