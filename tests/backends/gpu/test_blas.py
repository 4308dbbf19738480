"""Products by a BLAS library: the real one on a device, and mocks of both in the emulator."""

import ctypes

import numpy as np
import pytest

from backends.gpu.product_cases import KINDS, Products, build_mock_blas, check, run
from tolka.program import Activation
from tolka.weights import Block
from tolka_testing.op_cases import Blocks

PATHS = ["blas", "tensor_cores"]


@pytest.fixture
def mock(request, device, monkeypatch):
    """cuBLASLt's mock for warps of 32, hipBLAS's for 64, and None on a real device."""
    kind = request.node.callspec.params["device"]
    if kind == "real":
        if not device.offers("blas"):
            pytest.skip("no BLAS library is installed for this device")
        yield None
        return
    path = build_mock_blas(device.library_path, "hipblas" if kind == "warp64" else "cublaslt")
    monkeypatch.setenv("TOLKA_EMULATED_BLAS", str(path))
    yield (library := ctypes.CDLL(str(path)))
    assert library.mock_live_objects() == 0


def many_products(kind):
    t, rows = Products(kind=kind), 385 if KINDS[kind] == "int4" else 67
    t.product(rows, 12, 68, "rms")
    t.product(rows, 8, 64, "dense")
    t.product(rows, 8, 64, "residual")
    t.product(rows, 13, 75, "layer gate bias residual unaligned")
    t.product(rows, 20, 32, "gate")
    return t


@pytest.mark.parametrize("kind", ["float32", "float16", "bfloat16", "int8"])
def test_products(device, mock, kind):
    before = mock and mock.mock_products()
    assert check(device, many_products(kind), PATHS) == {"blas"}
    assert not mock or mock.mock_products() == before + 7


def feed_forward(kind, inner):
    """Its products' outputs are: also read later, read by the next alone, and a result."""
    t = Products(kind=kind)
    b, x = t.builder, t.rows(385 if kind == "int4" else 67, 16)
    x = b.add(x, b.linear(x, t.matrix(16, 16), t.weight(16)))
    y = b.norm(x, t.weight(16), t.weight(16), epsilon=1e-3, centered=True)
    gate = b.activate(b.linear(y, t.matrix(inner, 16), t.weight(inner)), Activation.SILU)
    y = b.multiply(gate, b.linear(y, t.matrix(inner, 16)))
    t.expect(x := b.add(x, b.linear(y, t.matrix(16, inner))))
    t.expect(b.linear(x, t.matrix(8, 16)))
    return t


@pytest.mark.parametrize("mode", ["", "picky"])
@pytest.mark.parametrize(
    ("kind", "inner", "tolerance"),
    [
        ("float32", 4104, 1e-5),
        ("float16", 72, 2e-3),
        ("bfloat16", 68, 2e-2),
        ("bfloat16", 13, 2e-2),
        ("int8", 72, 1e-2),
        ("int4", 64, 3e-2),
    ],
)
def test_products_that_feed_one_another(device, mock, monkeypatch, mode, kind, inner, tolerance):
    monkeypatch.setenv("MOCK_BLAS", mode)
    (results,), expected, _ = run(device, feed_forward(kind, inner), PATHS)
    for name, result in results.items():
        assert np.linalg.norm(result - expected[name]) < tolerance * np.linalg.norm(expected[name])


@pytest.mark.parametrize("kind", ["int4", "awq"])
def test_int4_is_expanded_for_many_rows(device, mock, kind):
    """Rows are then rounded to float16, which is finer than the reference's int8."""
    (results,), expected, taken = run(device, many_products(kind), PATHS)
    assert taken == {"blas"}
    for name, result in results.items():
        assert np.linalg.norm(result - expected[name]) < 0.012 * np.linalg.norm(expected[name])


def test_int4_that_float16_cannot_hold_is_not_expanded(device, mock):
    t, scales = Products(kind="awq"), np.full((4, 1), 6e4, np.float32)
    weight = Blocks(32, Block(np.full((4, 16), 255, np.uint8), "int4", scales, 0 * scales))
    t.expect(t.builder.linear(t.given(np.ones((385, 32))), weight))
    assert "blas" not in check(device, t, PATHS)


def test_float32_never_narrows_its_rows(device, mock):
    assert check(device, many_products("widened bfloat16"), PATHS) == set()


def test_huge_rows_do_not_overflow_float16(device, mock):
    t = Products(kind="float16")
    t.expect(t.builder.linear(t.given(t.random.normal(0, 1e6, (70, 64))), t.matrix(8, 64)))
    (results,), expected, taken = run(device, t, PATHS)
    assert taken == {"blas"}
    for name, result in results.items():
        np.testing.assert_allclose(result, expected[name], atol=3e3)


def test_a_replay_calls_the_library_again(device, mock):
    assert check(device, many_products("bfloat16"), [*PATHS, "graphs"], runs=3) == {
        "blas",
        "graphs",
    }


@pytest.mark.parametrize(("mode", "is_used"), [("broken", False), ("picky", True)])
def test_own_kernels_do_what_the_library_will_not(device, mock, monkeypatch, mode, is_used):
    if not mock:
        pytest.skip("only a mock refuses on demand")
    monkeypatch.setenv("MOCK_BLAS", mode)
    assert ("blas" in check(device, many_products("int8"), PATHS)) == is_used


def test_the_library_can_be_switched_off(device, mock):
    assert "blas" not in check(device, many_products("float32"), [])
