"""The GPT-2 checkpoints that OpenAI published."""

from __future__ import annotations

from tolka.checkpoint import Checkpoint, Reader
from tolka.files import ModelFiles
from tolka.program import Activation
from tolka.spec import Embedding, LearnedPositions, ModelSpec, Stack
from tolka.vocabulary import Vocabulary
from tolka.weights import Weight
from tolka_converters.converter import Converter
from tolka_converters.frameworks.assembly import (
    Assembly,
    AttentionNames,
    FeedForwardNames,
    LayerNames,
    Style,
    equal_part,
)
from tolka_converters.frameworks.finding import StrPath, candidates, local
from tolka_converters.frameworks.settings import Settings
from tolka_converters.frameworks.tensorflow_bundle import index_file, read_bundle

_END = "<|endoftext|>"
_TOKENIZER = {"vocab.json": "encoder.json", "merges.txt": "vocab.bpe"}


class OpenAIGPT2Reader(Reader):
    def recognizes(self, files: ModelFiles) -> bool:
        return files.has("hparams.json") and bool(candidates(files, "*.index"))

    def read(self, files: ModelFiles) -> Checkpoint:
        settings = Settings(files.label, files.read_json("hparams.json"))
        style = Style(settings.count("n_head"), Activation.GELU_TANH)
        ids = files.read_json("encoder.json")
        if not all(type(i) is int for i in ids.values()) or {*ids.values()} != {*range(len(ids))}:
            raise files.damaged("encoder.json", "its ids do not count up from 0")
        if files.has("vocab.bpe"):
            files = files.with_contents({new: files.read(old) for new, old in _TOKENIZER.items()})

        model = _GPT2(files, read_bundle(files, index_file(files)))
        model.ignore("*/Adam*", "*/Adafactor*", "beta?_power")
        tokens = model.table("decoder.embedding.tokens", model.take("model/wte", 2))
        positions = model.table("decoder.embedding.positions", model.take("model/wpe", 2))
        decoder = Stack(
            tokens.width,
            Embedding(tokens, positions=LearnedPositions(positions.size)),
            model.layers("decoder", [_names(f"model/h{i}") for i in model.depth("model/h")], style),
            model.norm("decoder.norm", "model/ln_f", style),
        )
        vocabulary = Vocabulary(sorted(ids, key=ids.get), unk=_END, bos=_END, eos=_END)
        return model.checkpoint(ModelSpec(decoder=decoder, head=model.head(None)), vocabulary)


class OpenAIGPT2Converter(Converter):
    def __init__(self, model_dir: StrPath) -> None:
        self._model_dir = model_dir

    def read(self) -> Checkpoint:
        return OpenAIGPT2Reader().read(local(self._model_dir))


class _GPT2(Assembly):
    def dense_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        """`name:1` is the second third of a fused layer."""
        stored, _, third = stored.partition(":")
        weight, bias = self.take(f"{stored}/w", 2).transposed(), self.take(f"{stored}/b", 1)
        if not third:
            return weight, bias
        return equal_part(weight, int(third), 3), equal_part(bias, int(third), 3)

    def norm_tensors(self, stored: str) -> tuple[Weight, Weight | None]:
        return self.take(f"{stored}/g", 1), self.take(f"{stored}/b", 1)


def _names(layer: str) -> LayerNames:
    query, key, value = (f"{layer}/attn/c_attn:{third}" for third in range(3))
    return LayerNames(
        AttentionNames(f"{layer}/ln_1", query, key, value, f"{layer}/attn/c_proj"),
        FeedForwardNames(f"{layer}/ln_2", f"{layer}/mlp/c_fc", f"{layer}/mlp/c_proj"),
    )
