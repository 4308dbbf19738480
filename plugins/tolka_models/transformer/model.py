"""A whole model's programs: `encoder`, `memory`, `decoder`, `classifier` and `embedder`."""

from __future__ import annotations

from collections.abc import Mapping

from tolka.errors import ModelError
from tolka.program import Builder, Cache, CacheLayer, Program, Value
from tolka.spec import Attention, Head, ModelSpec, Stack
from tolka.spec.readout import Dense, Readout, UnitLength
from tolka.weights import WeightSet
from tolka_models.transformer.attention import score_scale
from tolka_models.transformer.blocks import Blocks
from tolka_models.transformer.outliers import output_layer


class Transformer:
    blocks: type[Blocks] = Blocks

    def __init__(self, spec: ModelSpec, weights: WeightSet) -> None:
        self.spec = spec
        self.weights = weights

    def programs(self) -> dict[str, Program]:
        programs: dict[str, Program] = {}
        memory: dict[str, CacheLayer] = {}
        if self.spec.encoder:
            blocks = self.blocks(Builder(), self.weights)
            self.encoder(blocks, self.spec.encoder)
            programs["encoder"] = blocks.builder.build()
        if self.spec.encoder and self.spec.decoder:
            blocks = self.blocks(Builder(), self.weights)
            width = programs["encoder"].outputs["hidden"].width
            memory = self.memory(blocks, self.spec.decoder, width)
            programs["memory"] = blocks.builder.build()
        if self.spec.decoder:
            if not memory and _reading_memory(self.spec.decoder):
                raise ModelError("The model's decoder attends to an encoder that the model lacks")
            blocks = self.blocks(Builder(), self.weights, causal=True, memory=memory)
            self.decoder(blocks, self.spec.decoder)
            programs["decoder"] = blocks.builder.build()
        for name in ("classifier", "embedder"):
            if (readout := getattr(self.spec, name)) and readout.layers:
                blocks = self.blocks(Builder(), self.weights)
                hidden = (programs.get("decoder") or programs["encoder"]).outputs["hidden"]
                self.readout(blocks, name, readout, hidden.width)
                programs[name] = blocks.builder.build()
        return programs

    def encoder(self, blocks: Blocks, stack: Stack) -> None:
        builder = blocks.builder
        hidden = blocks.stack(blocks.embedding("encoder.embedding", stack), "encoder", stack)
        builder.output("hidden", hidden)
        if self.spec.pooler:
            first = builder.gather(hidden, builder.input("starts", rows="sequences"))
            pooled = blocks.dense(first, "pooler", hidden.width, bias=True, quantize=False)
            builder.output("pooled", builder.activate(pooled, self.spec.pooler.activation))

    def memory(self, blocks: Blocks, decoder: Stack, width: int) -> dict[str, CacheLayer]:
        hidden = blocks.builder.input("hidden", width=width, dtype="float32")
        cache, readers = Cache("memory", is_memory=True), _reading_memory(decoder).items()
        return {name: blocks.store_memory(hidden, name, spec, cache) for name, spec in readers}

    def decoder(self, blocks: Blocks, stack: Stack) -> None:
        builder = blocks.builder
        x = blocks.stack(blocks.embedding("decoder.embedding", stack), "decoder", stack)
        hidden = builder.gather(x, builder.input("selected", rows="selected"))
        builder.output("hidden", hidden)
        if self.spec.head:
            builder.output("logits", self.head(blocks, hidden, self.spec.head))
        self._report_attention(builder, stack, blocks.cross_queries, blocks.memory)

    def head(self, blocks: Blocks, hidden: Value, head: Head) -> Value:
        scaled = blocks.builder.scale(hidden, head.input_scale)
        stack = self.spec.decoder
        norm = stack.norm if stack and not stack.projected_width else None
        return blocks.builder.softcap(output_layer(blocks, scaled, head, norm), head.softcap)

    def readout(self, blocks: Blocks, name: str, readout: Readout, width: int) -> None:
        """The layers that follow the pooling. They are small and sensitive, so they stay float."""
        builder = blocks.builder
        x = builder.input("pooled", width=width * max(1, len(readout.pooling)), dtype="float32")
        for index, layer in enumerate(readout.layers):
            prefix = f"{name}.layers.{index}"
            if isinstance(layer, Dense):
                x = blocks.dense(x, prefix, layer.width, bias=layer.bias, quantize=False)
                x = builder.activate(x, layer.activation)
            elif isinstance(layer, UnitLength):
                # An RMS norm gives the length √width. The epsilon keeps a zero vector finite.
                x = builder.scale(builder.norm(x, epsilon=1e-24, centered=False), x.width**-0.5)
            else:
                x = blocks.norm(x, prefix, layer)
        builder.output("result", x)

    def _report_attention(
        self,
        builder: Builder,
        stack: Stack,
        queries: Mapping[str, Value],
        memory: Mapping[str, CacheLayer],
    ) -> None:
        reported = self.spec.reported_attention
        index = reported.layer + len(stack.blocks) * (reported.layer < 0)
        name = f"decoder.layers.{index}.cross_attention"
        if name in queries and (spec := _reading_memory(stack).get(name)):
            heads = range(reported.heads or spec.heads)
            weights = builder.alignment(queries[name], memory[name], score_scale(spec), heads)
            builder.output("attention", weights)


def _reading_memory(decoder: Stack) -> dict[str, Attention]:
    """The blocks that attend to the encoder's output, by name."""
    return {
        f"decoder.layers.{index}.{kind}": spec
        for index, blocks in enumerate(decoder.blocks)
        for kind, spec in blocks.items()
        if isinstance(spec, Attention) and (kind == "cross_attention" or spec.merges_memory)
    }
