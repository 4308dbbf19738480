"""The files of sentence-transformers' modules."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tolka
from tiny_encoders import TEXTS, model, save_with_words

library = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")


def test_modules_with_pickled_weights(tmp_path):
    save_with_words(model("Bert"), base := tmp_path / "bert")
    later = [modules.Pooling(48), modules.Dense(48, 20), modules.LayerNorm(20)]
    oracle = library.SentenceTransformer(modules=[modules.Transformer(str(base)), *later])
    oracle.save(str(folder := tmp_path / "saved"), create_model_card=False)
    for module in ("2_Dense", "3_LayerNorm"):
        path = folder / module / "model.safetensors"
        torch.save(load_file(path), path.with_name("pytorch_model.bin"))
        path.unlink()
    found = tolka.load(folder, compute_type="float32").embed(TEXTS)
    np.testing.assert_allclose(found, oracle.encode(TEXTS), 0, 1e-4)
