"""CTranslate2 model folders: `model.bin`, `config.json` and vocabularies."""
