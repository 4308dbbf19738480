"""A tiny random model of every family, made without CTranslate2 or Marian."""

import numpy as np
import pytest
import transformers
import yaml

import tiny
import tiny_decoders
import tiny_encoders
import tiny_translators
from models import test_nllb_moe, test_qwen3_next
from speech import speech_models
from tolka.testing import save_random_model


def _saving(make, *arguments, **changes):
    return lambda folder: save_random_model(make(*arguments, **changes), folder)


def _decoder(model_type, **changes):
    return tiny_decoders.model(tiny_decoders.config(model_type, changes))


def _embedding_gemma():
    return _decoder("gemma3_text", use_bidirectional_attention=True).model


def _parakeet(head):
    encoder = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    encoder |= {"intermediate_size": 40, "subsampling_conv_channels": 12, "num_mel_bins": 32}
    transducer = {"blank_token_id": 23, "decoder_hidden_size": 20}
    config = getattr(transformers, f"Parakeet{head}Config")(
        vocab_size=24,
        encoder_config=encoder,
        **{"pad_token_id": 23} if head == "CTC" else transducer,
    )
    return getattr(transformers, f"ParakeetFor{head}")(config)


def _save_student(folder, width=32, size=60):
    """A Marian model with an SSRU in its decoder, under Marian's names."""
    shapes = {"Wemb": (size, width), "decoder_ff_logit_out_b": (1, size)}
    shapes["decoder_l1_rnn_W"] = width, width
    blocks = {"encoder_l1_self": "qkvo", "decoder_l1_context": "qkvo", "decoder_l1_rnn": "f"}
    for block, parts in (blocks | {"encoder_l1_ffn": "12", "decoder_l1_ffn": "12"}).items():
        norm = f"{block}_{'Wo' if 'o' in parts else 'ffn'}_ln"
        shapes |= {f"{block}_W{part}": (width, width) for part in parts}
        vectors = [f"{norm}_scale", f"{norm}_bias", *(f"{block}_b{part}" for part in parts)]
        shapes |= dict.fromkeys(vectors, (1, width))
    random = np.random.default_rng(0)
    arrays = {
        name: random.normal(name.endswith("scale"), width**-0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    settings = {"type": "transformer", "enc-depth": 1, "dec-depth": 1, "transformer-heads": 2}
    settings |= {"transformer-decoder-autoreg": "rnn", "dec-cell": "ssru"}
    arrays["special:model.yml"] = np.frombuffer(yaml.dump(settings).encode() + b"\0", np.int8)
    np.savez(folder / "model.npz", **arrays)
    tokens = ["</s>", "<unk>", *(f"t{i}" for i in range(2, size))]
    (folder / "vocab.yml").write_text(yaml.dump({token: i for i, token in enumerate(tokens)}))
    decoder = {"models": ["model.npz"], "vocabs": ["vocab.yml"] * 2}
    (folder / "decoder.yml").write_text(yaml.dump(decoder))


_TRANSLATORS = {"bart": "Bart", "mbart": "MBart", "m2m_100": "M2M100", "marian": "Marian"}
_TRANSLATORS |= {"pegasus": "Pegasus"}
_ENCODER_TYPES = {"XLMRoberta": "xlm-roberta", "NomicBert": "nomic_bert", "DebertaV2": "deberta-v2"}
_DELTA_NETS = {"qwen3_next": "next", "qwen3_5_text": "dense", "qwen3_5_moe_text": "experts"}
_DELTA_NETS |= {"qwen3_5": "images", "qwen3_5_moe": "images and experts"}

FAMILIES = {
    **{name: _saving(_decoder, name) for name in tiny_decoders.CONFIGS},
    **{name: _saving(test_qwen3_next.tiny, kind) for name, kind in _DELTA_NETS.items()},
    "lfm2": _saving(tiny.lfm2),
    **{name: _saving(tiny_translators.model, kind) for name, kind in _TRANSLATORS.items()},
    **{
        kind.lower(): _saving(tiny_translators.model, kind, decoder_start_token_id=0)
        for kind in ("T5", "MT5", "UMT5")
    },
    "nllb-moe": _saving(test_nllb_moe.nllb_moe),
    "marian+ssru": _save_student,
    **{
        _ENCODER_TYPES.get(kind, kind.lower()): _saving(tiny_encoders.model, kind)
        for kind in tiny_encoders.FAMILIES
    },
    "gemma3_text+bidirectional": _saving(_embedding_gemma),
    "whisper": speech_models.save_whisper,
    "wav2vec2": lambda folder: speech_models.save_ctc(speech_models.wav2vec2(), folder),
    "wav2vec2-bert": lambda folder: speech_models.save_ctc(speech_models.wav2vec2_bert(), folder),
    **{f"parakeet_{head.lower()}": _saving(_parakeet, head) for head in ("CTC", "RNNT", "TDT")},
}
"""What saves each one into a folder, by its `model_type`. A variant's name follows a plus."""


def save_family(name, folder):
    if (model_type := name.partition("+")[0]) not in transformers.CONFIG_MAPPING:
        pytest.skip(f"Transformers {transformers.__version__} has no {model_type}")
    FAMILIES[name](folder)
