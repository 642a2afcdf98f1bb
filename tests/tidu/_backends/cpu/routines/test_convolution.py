import itertools

import numpy as np
import pytest

from tests.tidu._backends.cpu.routines.guarded_memory import FOREIGN, HOST, NARROW, WIDE, GuardedMemory, dense, request
from tidu._backends.cpu.llvm.object_code import compile_object
from tidu._backends.cpu.routines.convolution import convolve, convolve_filter_gradient, convolve_input_gradient
from tidu._backends.memory import Address
from tidu_rules.sizes import Size

f32, f64 = np.float32, np.float64


def layer(x, filters, window, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    """The shapes of x, w and y, and the parameters."""
    spans = zip(x[2:], window, stride, padding, dilation)
    grid = [max((n + sum(pad) - (k - 1) * d - 1) // s + 1, 0) for n, k, s, pad, d in spans]
    params = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return (x, (filters, x[1] // groups, *window), (x[0], filters, *grid)), params


def same(n):
    return (n, n), (n, n)


def reference(x, w, dy, stride, padding, dilation, groups):
    """y, dx and dw, a tap at a time."""
    padded = np.pad(x, ((0, 0), (0, 0), *padding))
    y, d_padded, dw = np.zeros_like(dy), np.zeros_like(padded), np.zeros_like(w)
    filters, channels = len(w) // groups, w.shape[1]
    # NumPy's einsum may read an entry of an empty array, and give NaN for a sum of nothing.
    for g, i, j in itertools.product(range(groups if dy.size else 0), *map(range, w.shape[2:])):
        rows, columns = (slice(t * d, t * d + n * s, s) for t, d, n, s in zip((i, j), dilation, dy.shape[2:], stride))
        seen, own = np.s_[:, g * channels : (g + 1) * channels, rows, columns], np.s_[g * filters : (g + 1) * filters]
        y[:, own] += np.einsum("nchw,oc->nohw", padded[seen], w[own, :, i, j])
        d_padded[seen] += np.einsum("nohw,oc->nchw", dy[:, own], w[own, :, i, j])
        dw[own, :, i, j] = np.einsum("nchw,nohw->oc", padded[seen], dy[:, own])
    (top, _), (left, _) = padding
    return y, d_padded[:, :, top : top + x.shape[2], left : left + x.shape[3]], dw


def jobs(x, w, y):
    return [(convolve, (x, w), y), (convolve_input_gradient, (y, w), x), (convolve_filter_gradient, (x, y), w)]


def check(memory, shapes, params, dtype=f32, target=HOST, spoil=None, **options):
    arrays = [memory.filled(dense(shape, dtype)) for shape in shapes]
    if spoil:
        spoil(*map(memory.view, arrays))
    for (routine, inputs, like), expected in zip(jobs(*arrays), reference(*map(memory.view, arrays), **params)):
        output = dense(like.shape, dtype)
        memory.run(routine(request(inputs, output, target, **options, **params)), target)
        np.testing.assert_array_equal(memory.view(output), expected, err_msg=f"{routine.__name__} {shapes} {params}")


@pytest.mark.parametrize(("target", "dtype"), [(HOST, f32), (HOST, f64), (NARROW, f32), (WIDE, f32)])
def test_awkward_layers_and_their_gradients_agree_with_numpy(target, dtype):
    rng = np.random.default_rng(0)

    def pair(*choices):
        return tuple(rng.choice(choices, 2).tolist())

    for _ in range(70):
        groups, images = int(rng.choice([1, 1, 2, 3])), int(rng.choice([1, 2, 9]))
        channels, filters = pair(1, 2, 3, 7, 9, 17)
        x = (images, groups * channels, *pair(1, 4, 7, 9, 18, 19, 37))
        geometry = pair(1, 2, 3, 3, 5), pair(1, 1, 2, 3), (pair(0, 1, 4), pair(0, 1, 4)), pair(1, 1, 2, 3)
        shapes, params = layer(x, groups * filters, *geometry, groups)
        check(GuardedMemory(rng), shapes, params, dtype, target, threads=int(rng.integers(1, 4)))


@pytest.mark.parametrize(
    "case",
    [
        layer((8, 3, 32, 32), 16, (3, 3), padding=same(1)),
        layer((1, 3, 60, 60), 20, (7, 7), (2, 2), same(3)),
        layer((1, 101, 7, 7), 70, (3, 3), padding=same(1)),
        layer((2, 90, 14, 14), 100, (3, 3), (2, 2), same(1)),
        layer((1, 400, 13, 14), 65, (1, 1), (2, 2)),
        layer((2, 12, 30, 30), 12, (3, 3), padding=same(1), groups=12),
        layer((2, 2, 3, 1300), 5, (2, 31), (1, 2), ((0, 1), (15, 15))),
        layer((1, 1, 1, 2000), 1, (1, 100)),
        layer((0, 3, 8, 8), 4, (3, 3)),
        layer((2, 0, 8, 8), 4, (3, 3)),
        layer((2, 3, 8, 8), 0, (3, 3)),
        layer((2, 3, 0, 8), 4, (1, 3), padding=same(1)),
    ],
    ids=lambda case: "-".join("x".join(map(str, shape)) for shape in case[0][:2]),
)
def test_deep_wide_and_empty_layers_agree_with_numpy(case):
    check(GuardedMemory(np.random.default_rng(1)), *case)


@pytest.mark.parametrize("typical", [1, 64])
@pytest.mark.parametrize("images", [0, 1, 19])
def test_the_batch_may_be_symbolic(images, typical):
    shapes, params = layer((Size.named("n"), 3, 9, 9), 5, (3, 3), (2, 1), same(1))
    check(GuardedMemory(np.random.default_rng(2), {"n": images}), shapes, params, typical={"n": typical})


@pytest.mark.parametrize("groups", [1, 4])
def test_a_nan_at_the_edge_of_an_image_reaches_only_what_depends_on_it(groups):
    def spoil(x, w, dy):
        x[0, 1, 0, -1] = dy[1, 2, -1, 0] = np.nan

    case = layer((2, 4, 9, 11), 4, (3, 3), padding=same(1), groups=groups)
    check(GuardedMemory(np.random.default_rng(3)), *case, spoil=spoil)


@pytest.mark.parametrize("dtype", [f32, f64])
@pytest.mark.parametrize("place", [(0, 0, 0, 0), (3, 1, 1, 2), (-1, -1, -1, -1)])
@pytest.mark.parametrize("weight", [np.inf, np.nan])
def test_a_weight_that_is_not_finite_reaches_only_what_it_meets(dtype, place, weight):
    def spoil(x, w, dy):
        w[place] = weight

    for stride, padding, dilation, groups in ((1, 1), same(0), (1, 1), 1), ((2, 3), same(1), (2, 1), 2):
        case = layer((2, 6, 9, 11), 10, (3, 3), stride, padding, dilation, groups)
        with np.errstate(invalid="ignore"):
            check(GuardedMemory(np.random.default_rng(3)), *case, dtype, spoil=spoil)


def test_the_bits_do_not_depend_on_the_number_of_threads():
    rng = np.random.default_rng(4)
    memory, (shapes, params) = GuardedMemory(rng), layer((5, 70, 7, 7), 70, (3, 3), padding=same(1))
    arrays = [dense(shape, f32) for shape in shapes]
    for array in arrays:
        memory.view(array)[...] = rng.normal(size=array.shape)
    for routine, inputs, like in jobs(*arrays):
        output, results = dense(like.shape, f32), set()
        for threads in (1, 2, 16):
            memory.run(routine(request(inputs, output, threads=threads, **params)), HOST)
            results.add(memory.view(output).tobytes())
        assert len(results) == 1


def test_the_workspace_is_smaller_than_one_large_image():
    shapes, params = layer((16, 64, 224, 224), 64, (3, 3), padding=same(1))
    for routine, inputs, output in jobs(*(dense(shape, f32) for shape in shapes)):
        words = [word for task in routine(request(inputs, output, **params)) for word in task.arguments]
        buffers = {word.buffer for word in words if isinstance(word, Address)}
        workspace = buffers - {array.address.buffer for array in (*inputs, output)}
        assert sum(buffer.nbytes for buffer in workspace) < 64 * 224 * 224


def test_integers_and_symbolic_images_are_declined():
    (x, w, y), params = layer((1, 2, 8, 8), 2, (1, 1))
    assert "float32" in convolve(request([dense(x, np.int32), dense(w, np.int32)], dense(y, np.int32), **params))
    x = y = (1, 2, Size.named("h"), 8)
    assert "symbolic" in convolve(request([dense(x, f32), dense(w, f32)], dense(y, f32), **params))


@pytest.mark.parametrize("target", FOREIGN, ids=lambda target: target.cpu)
def test_the_kernels_compile_for_other_machines(target):
    shapes, params = layer((4, 16, 16, 16), 32, (3, 3), padding=same(1))
    for routine, inputs, output in jobs(*(dense(shape, f32) for shape in shapes))[1:]:
        for task in routine(request(inputs, output, target, **params)):
            assert compile_object(str(task.kernel.module("kernel", target)), target).startswith(b"\x7fELF")
