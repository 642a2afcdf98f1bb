"""A call of each supported NumPy function, or the reason that it has none.

A call takes the function and then its operands. The name of a parameter says which of `operands` it gets.
"""

import numpy as np


def operands(side, order):
    """Vectors of `side**2` entries, tables of `side` by `side`, and square matrices of `order` for linear algebra."""
    rng, count = np.random.default_rng(0), side * side
    x, y = rng.uniform(0.05, 0.95, (2, count))
    i, j = rng.integers(1, side, (2, count))
    a, b = rng.normal(size=(2, order, order)) / order**0.5
    return {
        "x": x,
        "y": y,
        "above_one": x + 1,
        "gappy": np.where(y < 0.1, np.nan, x),
        "z": x + 1j * y,
        "i": i,
        "j": j,
        "shifts": j % 8,
        "octets": i.astype(np.uint8),
        "mask": x < 0.5,
        "other_mask": y < 0.5,
        "places": rng.permutation(count),
        "table": x.reshape(side, side),
        "other_table": y.reshape(side, side),
        "z_table": (x + 1j * y).reshape(side, side),
        "cube": x.reshape(side // 2, side // 2, 4),
        "points": rng.normal(size=(count // 3, 3)),
        "row": x[:side],
        "grid": np.linspace(0, 1, side),
        "short": y[:8],
        "a": a + 2 * np.eye(order),
        "b": b,
        "definite": a @ a.T + np.eye(order),
    }


def each(names, call, module=""):
    return {module + name: call for name in names.split()}


def written(function, array, *arguments):
    """The result of a function that writes to its first argument."""
    array = array.copy()
    function(array, *arguments)
    return array


UFUNCS = {
    **{
        ufunc.__name__: (lambda f, x: f(x)) if ufunc.nin == 1 else (lambda f, x, y: f(x, y))
        for ufunc in vars(np).values()
        if isinstance(ufunc, np.ufunc)
    },
    **each("arccosh", lambda f, above_one: f(above_one)),
    **each("conjugate", lambda f, z: f(z)),
    **each("bitwise_count invert", lambda f, i: f(i)),
    **each("bitwise_and bitwise_or bitwise_xor gcd lcm", lambda f, i, j: f(i, j)),
    **each("left_shift right_shift", lambda f, i, shifts: f(i, shifts)),
    **each("ldexp", lambda f, x, shifts: f(x, shifts)),
    **each("logical_not", lambda f, mask: f(mask)),
    **each("logical_and logical_or logical_xor", lambda f, mask, other_mask: f(mask, other_mask)),
    **each("matmul", lambda f, a, b: f(a, b)),
    **each("matvec vecdot", lambda f, table, row: f(table, row)),
    **each("vecmat", lambda f, row, table: f(row, table)),
}

OF_ONE_ARRAY = {
    **each(
        """amax amin argmax argmin argsort around array asanyarray asarray ascontiguousarray atleast_1d atleast_2d
        atleast_3d average copy cumsum cumulative_sum diff ediff1d fix flip gradient histogram histogram_bin_edges i0
        iscomplex isneginf isposinf isreal max mean median min ones_like polyder polyint ptp require round sinc sort
        std sum trapezoid unwrap var zeros_like""",
        lambda f, x: f(x),
    ),
    **each(
        "nan_to_num nanargmax nanargmin nancumsum nanmax nanmean nanmedian nanmin nanstd nansum nanvar",
        lambda f, gappy: f(gappy),
    ),
    **each("cumprod cumulative_prod nancumprod nanprod prod", lambda f, x: f(1 + (x - 0.5) / 1000)),
    **each(
        """asfortranarray corrcoef cov diagonal fliplr flipud matrix_transpose ravel rot90 squeeze trace transpose tril
        triu unstack""",
        lambda f, table: f(table),
    ),
    **each("angle imag real sort_complex", lambda f, z: f(z)),
    **each("all any count_nonzero packbits", lambda f, mask: f(mask)),
    **each("unpackbits", lambda f, octets: f(octets)),
    **each("diag diagflat vander", lambda f, row: f(row)),
    **each("histogramdd", lambda f, points: f(points)),
    **each("poly", lambda f, row: f(row / len(row))),
    **each("roots", lambda f, row: f(row[:100])),
}

OF_TWO_ARRAYS = {
    **each(
        "allclose append array_equal array_equiv histogram2d inner isclose polyadd polysub vdot",
        lambda f, x, y: f(x, y),
    ),
    **each("block column_stack concatenate dstack hstack lexsort stack vstack", lambda f, x, y: f([x, y])),
    **each("convolve correlate polymul", lambda f, x, short: f(x, short)),
    **each("kron meshgrid outer", lambda f, row, grid: f(row, grid)),
    **each("dot", lambda f, a, b: f(a, b)),
    **each("tensordot", lambda f, a, b: f(a, b, 1)),
    **each("einsum", lambda f, a, b: f("ij,kj->ik", a, b)),
    **each("cross", lambda f, points: f(points, points[::-1])),
    **each("broadcast_arrays", lambda f, table, row: f(table, row)),
    **each("isin", lambda f, i, j: f(i, j[:100])),
    **each("take", lambda f, x, places: f(x, places)),
    **each("take_along_axis", lambda f, x, places: f(x, places, 0)),
    **each("digitize", lambda f, x, grid: f(x, grid)),
    **each("searchsorted", lambda f, grid, x: f(grid, x)),
    **each("interp", lambda f, x, grid, row: f(x, grid, row)),
    **each("polyval", lambda f, short, x: f(short, x)),
    **each("polydiv", lambda f, row, short: f(row, short[:3] + np.array([2, 0, 0]))),
    **each("polyfit", lambda f, x, y: f(x, y, 3)),
}

WITH_OPTIONS = {
    **each("argpartition partition", lambda f, x: f(x, len(x) // 2)),
    **each("array_split delete repeat roll split tile", lambda f, x: f(x, 2)),
    **each("dsplit hsplit vsplit", lambda f, cube: f(cube, 2)),
    **each("expand_dims rollaxis", lambda f, table: f(table, 1)),
    **each("moveaxis swapaxes", lambda f, cube: f(cube, 0, 2)),
    **each("nanpercentile nanquantile", lambda f, gappy: f(gappy, 0.3)),
    **each("percentile quantile", lambda f, x: f(x, 0.3)),
    **each("reshape resize", lambda f, x: f(x, (4, len(x) // 4))),
    **each("geomspace linspace logspace", lambda f, x: f(x[0], x[1], len(x))),
    **each("apply_along_axis", lambda f, table: f(np.sum, 1, table)),
    **each("apply_over_axes", lambda f, cube: f(np.sum, cube, (0, 2))),
    **each("astype", lambda f, x: f(x, np.float32)),
    **each("bincount", lambda f, i, x, row: f(i, x, minlength=len(row))),
    **each("broadcast_to", lambda f, row: f(row, (len(row), len(row)))),
    **each("choose", lambda f, i, x, y: f(i % 2, [x, y])),
    **each("clip", lambda f, x: f(x, 0.2, 0.8)),
    **each("full", lambda f, x: f(x.shape, x[0])),
    **each("full_like", lambda f, x: f(x, x[0])),
    **each("insert", lambda f, x: f(x, 2, 0.5)),
    **each("pad", lambda f, table: f(table, 2)),
    **each("piecewise", lambda f, x, mask: f(x, [mask], [np.square, np.negative])),
    **each("ravel_multi_index", lambda f, i, j, table: f((i, j), table.shape)),
    **each("select", lambda f, mask, other_mask, x, y: f([mask, other_mask], [x, y])),
    **each("unravel_index", lambda f, places, table: f(places, table.shape)),
    **each("where", lambda f, mask, x, y: f(mask, x, y)),
    **each("lib.stride_tricks.sliding_window_view", lambda f, x: f(x, 4)),
}

WRITING = {
    **each("copyto", lambda f, x, y: written(f, x, y)),
    **each("fill_diagonal", lambda f, table, row: written(f, table, row)),
    **each("place putmask", lambda f, x, mask, y: written(f, x, mask, y)),
    **each("put", lambda f, x, places, y: written(f, x, places, y)),
    **each("put_along_axis", lambda f, x, places, y: written(f, x, places, y, 0)),
}

LINEAR_ALGEBRA = {
    **each("cond det eig eigvals inv matrix_rank pinv qr slogdet svd svdvals", lambda f, a: f(a), "linalg."),
    **each("cholesky eigh eigvalsh", lambda f, definite: f(definite), "linalg."),
    **each("lstsq matmul solve", lambda f, a, b: f(a, b), "linalg."),
    **each("diagonal matrix_norm matrix_transpose norm trace vector_norm", lambda f, table: f(table), "linalg."),
    **{f"linalg.{name}": OF_TWO_ARRAYS[name] for name in ("cross", "outer")},
    "linalg.matrix_power": lambda f, a: f(a, 5),
    "linalg.multi_dot": lambda f, a, b, definite: f([a, b, definite]),
    "linalg.tensordot": lambda f, a, b: f(a, b, axes=1),
    "linalg.tensorinv": lambda f, a: f(a, 1),
    "linalg.tensorsolve": lambda f, a, b: f(a, b[0]),
    "linalg.vecdot": UFUNCS["vecdot"],
}

FOURIER = {
    **each("fft fft2 fftn hfft ifft ifft2 ifftn irfft irfft2 irfftn", lambda f, z_table: f(z_table), "fft."),
    **each("fftshift ifftshift ihfft rfft rfft2 rfftn", lambda f, table: f(table), "fft."),
}

# On real numbers the values decide the dtype of these, so only complex ones can be jitted.
COMPLEX = {
    **each("arccos arcsin arctanh log log10 log2 sqrt", lambda f, z: f(z), "emath."),
    **each("logn power", lambda f, z: f(z, z[::-1]), "emath."),
}

CALLS = UFUNCS | OF_ONE_ARRAY | OF_TWO_ARRAYS | WITH_OPTIONS | WRITING | LINEAR_ALGEBRA | FOURIER | COMPLEX

WITHOUT_A_CALL = {
    **each(
        """can_cast common_type diag_indices_from einsum_path iscomplexobj isrealobj ix_ may_share_memory ndim
        result_type shape shares_memory size tril_indices_from triu_indices_from""",
        "it reads no entries",
    ),
    **each(
        "arange empty empty_like eye fromfunction identity ones tri zeros",
        "it makes an array from no other's entries",
    ),
    **each("array2string array_repr array_str", "it gives a string"),
    **each(
        """argwhere compress extract flatnonzero intersect1d nonzero setdiff1d setxor1d trim_zeros union1d unique
        unique_all unique_counts unique_inverse unique_values""",
        "the values decide its shape, so it cannot be jitted",
    ),
    "real_if_close": "the values decide its dtype, so it cannot be jitted",
    "fromiter": "it needs Python numbers, so it cannot be jitted",
}
