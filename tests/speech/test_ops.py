"""The kernel for attention over distances, against its definition."""

import numpy as np
import pytest

from speech.speech_models import noise
from tolka.backend import LoadOptions
from tolka.engine import Runner, offsets_of
from tolka.plugin import registry
from tolka.program import Builder
from tolka.weights import constant
from tolka_models.transformer.distance_attention import distance_attention


def attend(backend, heads, width, lengths, reach):
    builder, inputs = Builder(), {"offsets": offsets_of(lengths)}
    sizes = {"q": sum(lengths), "k": sum(lengths), "v": sum(lengths), "d": 2 * reach - 1}
    arguments = []
    for seed, (name, rows) in enumerate(sizes.items()):
        inputs[name] = noise(rows, heads * width, seed=seed)
        arguments.append(
            builder.input(name, rows=str(name == "d"), width=heads * width, dtype="float32")
        )
    biases = [constant("bias", noise(heads, width, seed=seed)) for seed in (5, 6)]
    offsets = builder.input("offsets", rows="offsets")
    builder.output("y", distance_attention(builder, *arguments, offsets, biases=biases))
    program = builder.build()
    model = registry().backends[backend].get().load([program], LoadOptions("float32", 0, 2, "test"))
    runner = Runner({"attend": program}, model.open_session(2))
    try:
        return runner.run("attend", inputs, ["y"])["y"]
    finally:
        runner.close()
        model.close()


@pytest.mark.parametrize(("heads", "width"), [(1, 1), (3, 7), (2, 33), (2, 128)])
def test_the_kernel_matches_the_definition(heads, width):
    for lengths, reach in ([1], 1), ([59, 0, 60, 61, 2], 61), ([17, 130], 140):
        found, expected = (attend(name, heads, width, lengths, reach) for name in ("cpu", "numpy"))
        np.testing.assert_allclose(found, expected, 0, 5e-5)


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
def test_too_few_distances_are_refused(backend):
    with pytest.raises(ValueError, match="longer than"):
        attend(backend, 1, 4, [9], 8)
