"""Small programs in NumPy, one a line, and the arrays that they name. The last statement gives the result."""

# ruff: noqa: E501  (a program cannot be wrapped)

import ast

import numpy as np

_random = np.random.default_rng(0)
ARRAYS = {
    "s": np.float64(0.7),
    "v": _random.normal(size=3),
    "w": _random.normal(size=4),
    "m": _random.normal(size=(3, 4)),
    "q": _random.normal(size=(3, 3)),
    "t": _random.normal(size=(2, 3, 4)),
    "e": np.zeros((0, 3)),
    "f": _random.normal(size=3).astype(np.float32),
    "z": _random.normal(size=3) + 1j * _random.normal(size=3),
    "i": np.array([2, 0, 2]),
    "k": np.int64(1),
    "u": np.array([3, 200, 12], np.uint8),
    "b": np.array([True, False, True]),
}


def as_function(line, module):
    """The names of the arrays that `line` uses, and a function of them in which `np` is `module`."""
    names = sorted({node.id for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Name)} & set(ARRAYS))
    *steps, result = line.split("; ")
    namespace = {"np": module, "numpy": np}
    exec(f"def program({', '.join(names)}): {'; '.join([*steps, f'return {result}'])}", namespace)
    return names, namespace["program"]


def _lines(text):
    return text.strip().splitlines()


# These give views or copies of `y`, and the tests check which.
REARRANGEMENTS = _lines("""
y.reshape(4, -1), y.reshape((6, 4), order="F"), y.reshape(24, order="A"), np.reshape(y, 24, copy=True)
y.T.reshape(24), y.T.reshape(24, order="F"), y[:, ::2].reshape(2, 8), y[..., ::2].reshape(12), y.T.reshape(24, order="A")
y.ravel(), y.ravel("F"), y.T.ravel(), y.T.ravel("K"), y[::-1].ravel("K"), y[..., ::2].ravel(), y.T.ravel("A")
y.flatten(), y.flatten("F"), y.T.flatten("K"), y.flat[2:5], y.copy(), np.copy(y), y.view(), +y, y.conj(), np.conj(y)
y.T, y.mT, y.transpose(1, 0, 2), y.transpose((0, 1, 2)), y.swapaxes(0, -1), np.moveaxis(y, (0, 1), (2, 0))
np.rollaxis(y, 2), np.rollaxis(y, 0, 3), np.rollaxis(y, 0, -1), np.permute_dims(y, (2, 0, 1))
np.expand_dims(y, (0, -1)), y[:1].squeeze(), np.squeeze(y[:, :1], 1), y.real, y.imag
np.atleast_1d(y[0, 0, 0, ...]), np.atleast_2d(y[0, 0]), *np.atleast_3d(y[0, 0], y[1], y)
np.flip(y), np.flip(y, (0, 2)), np.fliplr(y), np.flipud(y), *[np.rot90(y, n, (2, 1)) for n in range(-1, 3)]
*np.split(y, 2), *np.split(y, [1, 3, 9], -1), *np.array_split(y, 3, 2), *np.unstack(y, axis=1)
*np.hsplit(y, 3), *np.hsplit(y[0, 0], 2), *np.vsplit(y, 2), *np.dsplit(y, [1])
np.broadcast_to(y, (2, 2, 3, 4)), np.lib.stride_tricks.sliding_window_view(y, (2, 3), (1, 2))
y.diagonal(), y.diagonal(1, 2, 1), y.diagonal(-1, 1, 2), y.diagonal(7), np.diag(y[0]), np.diag(y[0].T, 1)
np.einsum("ijk->kij", y), np.einsum("ijj->ij", y[..., :3]), np.einsum("ijk->i", y), np.einsum("...", y)
np.array(y), np.asarray(y), np.asarray(y, complex), np.asanyarray(y.T), np.array(y, copy=None, ndmin=4)
np.ascontiguousarray(y), np.ascontiguousarray(y.T), np.asfortranarray(y.T), np.asfortranarray(y), np.require(y, None, "C")
y.astype(float), y.astype(float, copy=False), np.astype(y, float, copy=False), np.require(y[0], float, "OW")
np.roll(y, 0), np.tile(y, 1), y.repeat(1, 0), np.pad(y, 0), np.concatenate([y]), np.stack([y]), np.take(y, 0, 0)
y.clip(-9, 9), np.round(y, 1), np.nan_to_num(y), np.real_if_close(y), np.add.reduce(y, ()), np.resize(y, 24)
*np.meshgrid(y[0, 0], y[0, 1]), *np.meshgrid(y[0, 0], y[0, 1], copy=False, sparse=True), np.delete(y, [], 0)
""")

CALLS = _lines("""
np.concatenate([m, m[:1]]), np.concatenate((v, f, i)), np.concatenate([m, t], None), np.concatenate(t, -1)
np.concatenate([v, [s, 2]]), np.concatenate([e, q]), np.concatenate([i, i], dtype=float), np.concat([f, u])
np.stack([v, f], 1), np.stack([s, 1, k]), np.stack([i, i], dtype=np.int8, casting="unsafe"), np.stack(t, -1)
np.hstack([v, s, 1]), np.hstack([m, q]), np.vstack([v, q]), np.dstack([v, v]), np.column_stack([v, m, i])
np.append(v, s), np.append(q, [v], 0), np.append(f, 1.0), np.hstack([f, 1.0]), np.stack([f[0], 1.0])
np.block([[q, m], [v, w]]), np.block([v, s, 1]), np.block([[[v]], [[v]]])
np.r_[v, s, 1:3], np.r_[f, 1.0], np.c_[v, q], np.r_["0,2", v, v], np.r_["1,2,0", v, v], np.r_[0:s:3j], np.mgrid[0:s:3j, 0:2]
np.tile(v, 2), np.tile(m, (2, 1, 2)), np.tile(t, 2), np.tile(v, 0), np.tile(s, (2, 2))
np.repeat(m, 2), m.repeat(2, 1), np.repeat(v, [1, 0, 3]), np.repeat(s, 3), np.repeat(m, [2], 0), np.repeat(e, 2, 0)
np.resize(v, (2, 4)), np.resize(m, 5), np.resize(e, 2)
np.roll(m, 5), np.roll(m, -1, 1), np.roll(t, (1, 2), (0, 2)), np.roll(t, 1, (1, 1)), np.roll(m, k, 0), np.roll(e, 1, 0)
np.delete(m, 1, 1), np.delete(m, [0, -1]), np.delete(w, np.s_[::2]), np.delete(m, k, 0), np.delete(v, [True, False, False])
np.insert(v, 1, s), np.insert(m, 1, v, 1), np.insert(m, [1], v[:, None], 1), np.insert(w, [3, 0, 3], v)
np.insert(w, np.s_[1:3], s), np.insert(v, -1, w), np.insert(m, 2, 0), np.insert(q, [0, 3], v, 0), np.insert(v, [], s)
np.pad(m, 1), np.pad(m, ((1, 0), (0, 2))), np.pad(m, (1, 2), constant_values=s), np.pad(i, 1, constant_values=-1)
np.pad(m, 1, constant_values=((1, s), (3, 4))), np.pad(e, 1), np.pad(v, 1, constant_values=-0.0)
[np.pad(m, ((1, 2), (2, 0)), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
[np.pad(v, (7, 9), mode) for mode in ("wrap", "reflect", "symmetric")], np.pad(m[:1], 2, "reflect")
[np.pad(v, (7, 4), mode, reflect_type="odd") for mode in ("reflect", "symmetric")]
[np.pad(m, (1, 2), mode, stat_length=n) for mode in ("maximum", "minimum", "mean", "median") for n in (None, 2)]
np.pad(m, (2, 3), "linear_ramp", end_values=(1, s)), np.pad(i, 2, "mean"), np.pad(i, 3, "linear_ramp")
np.take(m, i), m.take(i, 1), np.take(m, [[0, -1]], 0), np.take(v, i + 2, mode="wrap"), np.take(v, i - 1, mode="clip")
np.take(v, k), np.take(numpy.arange(5.0), i), np.take(v, []), np.asarray(numpy.arange(5.0))[i]
np.take_along_axis(m, i[:, None], 1), np.take_along_axis(m, i, None), np.take_along_axis(t, numpy.ones((1, 2, 4), int), 1)
np.choose(i, [v, s, f]), np.array(i).choose(q), np.choose(i + 2, q, mode="wrap"), np.choose(i - 1, [v, 1], mode="clip")
np.select([b, v > 0], [v, f], s), np.select([b], [f]), np.where(b, f, 0.0), np.where(i, [s, 1, 2], q)
np.compress([0, 1], m, 0), m.compress([True, False, True]), np.extract(numpy.eye(3), q)
np.diag(v), np.diag(v, 2), np.diag(i, -1), np.diagflat(m[:2, :2], 1), np.diag([s, 1]), np.diag(b)
np.trace(m), t.trace(1, 1, 2), np.trace(numpy.eye(3) * u, dtype=float), np.trace(e), np.trace(np.diag(u))
np.tril(m), np.triu(m, 1), np.tril(t, -1), np.triu(v), np.tril(m, k), np.triu(np.outer(b, b))
q[np.diag_indices_from(q)], m[np.tril_indices_from(m, 1)], m[np.triu_indices_from(m)], m[np.ix_(i, [True, False, True, True])]
np.clip(m, -0.5, 0.5), m.clip(max=s), np.clip(v, f + 0.1, None), np.clip(u, -5, 100), np.clip(f, 0, 1), np.clip(m, s, -s)
np.clip(i, 0.5, 1.5), np.clip(v, min=0), numpy.arange(3.0).clip(s, 1.5), np.clip(m, w, w + 1)
np.round(m), m.round(2), np.around(m * 100, -1), np.round(z, 1), np.round(u, -1), round(s, 1), np.round(i)
np.nan_to_num(v * [1, np.nan, np.inf] * 1, nan=2, posinf=3, neginf=-3)[1:] * 0, np.nan_to_num(z), np.nan_to_num(i)
np.isclose(v, f), np.isclose(v, v + 1e-3, atol=0.01), np.allclose(v, v), np.isclose(i, 2), np.isclose(v + np.nan, np.nan, equal_nan=True)
np.array_equal(v, v), np.array_equal(v, w), np.array_equiv(v, [v, v]), np.array_equiv(v, w), np.array_equal(v, f, True)
np.angle(z), np.angle(v), np.angle(z, True), np.isreal(z), np.iscomplex(v), np.isposinf(v * np.inf), np.isneginf(v * np.inf)
np.iscomplexobj(z), np.isrealobj(z), np.size(m, 1), np.shape(m), np.ndim([s, s]), m.nbytes, m.itemsize, m.copy().strides
np.zeros(1, np.result_type(f, 1.0, u)), np.can_cast(f, float), np.ones(1, np.common_type(f, z))
np.dot(v, v), np.dot(m, w), v.dot(m), np.dot(t, t.mT), np.dot(s, m), np.dot(f, 2.0), np.dot(i, u), np.dot([s, 1, 2], v)
np.dot(e, v), np.dot(e.T, e), np.dot(b, b), np.dot(v, t), t @ w, v @ t, t @ m.T, t.mT @ t
np.vdot(z, z), np.vdot(m, m.T), np.inner(t, m), np.inner(s, v), np.outer(m, z), np.outer(i, [1, 2])
np.tensordot(t, m), np.tensordot(v, w, 0), np.tensordot(t, m, (1, 0)), np.tensordot(t, t, ([2, 0], [2, 0])), np.tensordot(v, v, 1)
np.kron(m, q), np.kron(v, t), np.kron(s, v), np.kron(i, numpy.eye(2))
np.cross(v, f), np.cross(m, v, axisa=0), np.cross(m, m[::-1], axis=0), np.cross(z, [1, 2, 3])
np.vecdot(z, q), np.vecdot(m, m, axis=0, keepdims=True), np.matvec(t, w), np.vecmat(z, t), np.vecdot(u, u)
np.einsum("ij,kj", m, m), np.einsum("ii", q), np.einsum("i,i,i->", v, v, f), np.einsum("bij,bkj->bik", t, t)
np.einsum("...j,j->...", t, w), np.einsum("i...,i...", m, v), np.einsum("a...c,...c->c...a", t, m[:1]), np.einsum(",i", s, v)
np.einsum("ij,jk,kl,l->i", q, q, m, w, optimize=True), np.einsum("iji,j->i", t[:, :, :2], v), np.einsum("Ba,aA", q, m)
np.einsum(m, [0, 1], w, [1]), np.einsum(t, [..., 1], [1, ...]), np.einsum("ij,ij->i", m, m[:, :1]), np.einsum("i,j", z, u)
np.einsum("i,i", u, u), np.einsum("i->", b), np.einsum("i,i", i, i, dtype=float), np.einsum("ij,ik", e, e), np.einsum("", s)
np.einsum("ij,jk,k", q, m, w, optimize=np.einsum_path("ij,jk,k", q, m, w)[0]), np.einsum("i,ij,j", v, m, w, optimize=["einsum_path", (0, 1, 2)])
np.linspace(0, s, 4), np.linspace(v, 1, 3, False, axis=1), np.linspace(s, 2, 3, retstep=True), np.linspace(s, 2, 1), np.linspace(f, 2, 2)
np.linspace(0, 9 * s, 4, dtype=int), np.linspace(s, 1, 0), np.logspace(s, v, 3), np.logspace(0, 1, 3, base=np.abs(v), axis=-1)
np.geomspace(s, 5, 4), np.geomspace(-s, -v**2, 3, False, axis=1)
np.meshgrid(v, w, i), np.meshgrid(v, [1, 2], indexing="ij", sparse=True), np.meshgrid(m)
np.unravel_index(i + 7, (3, 4)), np.unravel_index(k, (2, 2), "F"), np.ravel_multi_index((i, i + 3), (3, 4), ("raise", "wrap"))
np.array([[s, 1], v[:2]]), np.array(s), np.array([f[0], 1]), np.array([k, True]), np.array((v, f), complex), np.array(s, ndmin=2)
np.float32(k), np.bool_(s), np.float64(f), np.int64(9 * s), np.complex128(s), np.float64([s, 1]), np.fromiter((x * x for x in v), float)
np.full((2, 3), v), np.full(2, k), np.full_like(i, 9 * s), np.zeros_like(m, int, shape=2), np.ones_like(s), np.eye(3, k=k), np.tri(2, 3, k)
np.zeros(2, "f4"), np.ones((2, 1), bool), np.full(2, 1j), np.eye(2, 3, 1), np.identity(2), np.arange(1, 2, 0.25), np.ones(0) + s
np.empty_like(prototype=v).shape, np.zeros_like(numpy.eye(2)) + s, np.ones_like([s, 1]), np.zeros(2, np.bool_)
np.sum([s, v[0]]), np.exp([s, 1]), np.mean([v, v], axis=0), np.maximum([s, 0], 0.5), np.add.reduce([s, s]), np.linalg.norm([s, 1])
np.apply_along_axis(lambda r, c: np.outer(r, r) * c, 1, t, 2), np.apply_along_axis(np.sum, 0, m), np.apply_over_axes(np.sum, t, (0, -1))
np.apply_along_axis(lambda r: r * s, 0, numpy.eye(2)), np.fromfunction(lambda r, c: r * s + c, (2, 3))
np.piecewise(w, [w < 0, w > 1], [np.sin, 2, lambda x: x * x]), np.piecewise(v, v > 0, [s]), np.vectorize(lambda x, c: x * c)(v, c=[[1], [2]])
np.packbits(m > 0), np.packbits(m > 0, 0, "little"), np.unpackbits(u), np.unpackbits(u[None], 0, 11), np.unpackbits(u, count=-3)
m.item(5), m.item(1, 2), v[:1].item() * f, q.tolist(), m.flat[i], list(v.flat), m.T.flat[1:7], len(m.flat)
z.copy().view(float), w.copy().view(complex), u.view(np.int8), b.view(np.uint8), v.to_device(v.device)
m.sum(0, None, None, True), m.max(1), m.argmin(), b.all(), b.any(), m.cumsum(1), m.std(), m.var(0), m.mean(), v.prod(), v.argsort()
np.positive(v), np.fabs(i), np.deg2rad(u), np.radians(v), np.rad2deg(f), np.degrees(v), np.float_power(f * f, i), np.conj(b)
np.heaviside(v, s), np.heaviside(i, s), np.logaddexp2(v, q), np.divmod(v, s), divmod(i, 2), np.modf(3 * v), np.frexp(v)
np.ldexp(v, i), np.gcd(u, 6), np.lcm(i, 6), np.bitwise_count(u), np.spacing(v)
np.add(f, f, dtype=float), np.add(u, u, dtype=int), np.multiply(v, 2, dtype=int, casting="unsafe"), np.sqrt(u, dtype=float)
np.add(v, f, order="C", subok=True), np.add(i, i, signature="dd->d"), np.less(v, f, dtype=bool), np.matmul(i, i, dtype=float)
y = v * 2; np.log(v, out=y, where=v > 0); np.divide(s, i, y, where=i != 0); y
y = np.zeros((2, 3)); r = np.add(v, 1, out=y); r[0] = s; np.matmul(q, v, out=y[1]); y
y = np.zeros((2, 3)); np.modf(v, out=(y[0], y[1])); np.add(i, s, out=y, where=[[True], [False]]); y
y = np.zeros((5, 3)); np.dot(q, v, y[0]); np.sum(m, 1, None, y[1]); v.clip(0, 1, y[2]); np.take(w, i, None, y[3]); np.einsum("ij->i", m, out=y[4]); y
y = np.zeros(7); np.concatenate([v, w], 0, y); np.cumsum(y, out=y); np.round(y[:2], 1, y[:2]); y
np.add.reduce(t), np.add.reduce(u), np.multiply.reduce(t, (0, 2), keepdims=True), np.maximum.reduce(m, None), np.add.reduce(s)
np.add.reduce(m, 1, where=w > 0), np.minimum.reduce(m, 1, initial=0, where=w > 0), np.add.reduce(v, initial=s), np.multiply.reduce(e)
np.logaddexp.reduce(m, 1), np.logaddexp2.reduce(t, None), np.exp(np.logaddexp.reduce(e)), np.logaddexp.reduce(v, initial=1, where=b)
np.logical_and.reduce(m > 0), np.logical_or.reduce(i), np.logical_xor.reduce(b), np.bitwise_or.reduce(u), np.bitwise_and.reduce(u[:0])
np.subtract.reduce(m, 1), np.divide.reduce(i + 1), np.hypot.reduce(t, (1, 2)), np.fmax.reduce(m, None), np.gcd.reduce(u)
np.subtract.reduce(q, initial=s, where=b), np.logical_or.reduce(e > 0), np.add.reduce(b), np.hypot.reduce(-np.abs(v[:1]))
y = np.zeros((2, 3)); np.add.reduce(m, 1, out=y[0]); np.add.accumulate(u, out=y[1]); y
np.add.accumulate(m, 1), np.multiply.accumulate(u), np.maximum.accumulate(m), np.minimum.accumulate(w), np.logaddexp.accumulate(w)
np.subtract.accumulate(m, -1), np.logical_or.accumulate(~b), np.logical_and.accumulate(i), np.fmin.accumulate(w), np.subtract.accumulate(e)
np.subtract.outer(v, m), np.multiply.outer(f, 2.0), np.less.outer(v, w), np.add.outer([1, 2], i, dtype=float)
np.add.reduceat(w, [0, 2, 1, 1]), np.maximum.reduceat(m, [0, 3], 1), np.multiply.reduceat(t, [1], -1), np.subtract.reduceat(w, [0, 3])
y = m.copy(); np.add.at(y, i, w); np.subtract.at(y, (i, i), v); np.add.at(y.T, (slice(1, 3), i), s); np.add.at(y, 0, 1); y
y = m.copy(); np.multiply.at(y, i, m); np.multiply.at(y, ([0, -3, 0, 1, 0], [1, 1, 1, 0, -3]), np.r_[w, 0]); np.multiply.at(y, [0, 1], s); y
y = w.copy(); np.maximum.at(y, i, v); np.minimum.at(y, [1, 1, 3], v - 1); y
y = w.copy(); np.negative.at(y, i); np.divide.at(y, [1, 1, 3], v); np.hypot.at(y, i, s); np.add.at(y, w > 0, s); y
y = np.zeros(3, int); np.add.at(y, i, 1); np.add.at(y, i, 2.5); y
y = m.copy(); np.fill_diagonal(y, v); np.fill_diagonal(y[1:], s); np.fill_diagonal(y.T[1:], w[:2]); y
y = np.zeros((7, 2)); np.fill_diagonal(y, v, wrap=True); r = np.zeros((2, 2, 2)); np.fill_diagonal(r, s); y, r
y = m.copy(); np.put(y, i, v); y.T.put([1, 14], s, mode="wrap"); np.put(y, [5, 6, 70], v[:2], "clip"); np.put(y, [3], w); y
y = m.copy(); np.put_along_axis(y, i[:, None], v[:, None], 1); np.put_along_axis(y, i + 5, s, None); y
y = m.copy(); np.putmask(y, m > 0, v); r = m.copy(); np.place(r.T, m.T > 0, v); y, r
y = m.copy(); np.copyto(y, w, where=m > 0); np.copyto(y[0], 1); r = u.copy(); np.copyto(r, 3, where=b); y, r
y = m.copy(); y.fill(s); y.flat[::5] = v; y.T.flat[1] = 0; y[1].flat = v; y
y = m.copy(); y.sort(); y[:, 0].sort(); r = v * [1, 1, 1]; np.nan_to_num(r, copy=False); y, r
y = m.copy(); y[m > 0] = s; y[b] = w; y[:, w > 0] = v[:, None]; y[b, 1:] = 0; y[..., w < 0] = 1; y[k, w > 0] = 2; y
y = t.copy(); y[0, :, w > 0] = v; y[None, 1, b] = w; y[:, m > 0] = [[1], [2]]; y[1][s > 0] = 3 * y[0]; y
y = z.copy(); y.real = v; y.imag[1:] *= s; y[0] += 1j; y
y = q.copy(); y += y.T; y[1:] -= y[:-1]; y[i] *= 2; y @= q; np.einsum("ii->i", y)[:] = v; y
y = np.exp(numpy.arange(3.0)); y[0] = s; r = np.random.default_rng(0).permutation(np.arange(3)); y[r]
""")

# These are traced once with the sizes 3 and 4 symbolic.
SYMBOLIC = _lines("""
np.zeros(m.shape), np.ones_like(v), np.full(v.shape, s), np.eye(v.size), np.tri(*m.shape), np.identity(w.size, int)
np.arange(v.size), np.arange(1, m.size), np.arange(v.size, 0, -1), np.linspace(0, 1, w.size), np.indices(m.shape)
m.ravel(), m.reshape(-1, 1), m.T.flatten(), np.expand_dims(m, 1), np.flip(m), np.atleast_3d(v), np.rot90(m)
np.concatenate([m, q], 1), np.stack([v, v], 1), np.column_stack([v, m]), np.append(v, s), np.r_[v, 0 : w.size], np.block([[q, m]])
np.split(np.tile(v, 2), 2), np.split(w, [1]), np.repeat(m, 2, 0), np.repeat(v, w.size), np.roll(m, 1, 1), np.roll(v, -2)
np.pad(m, 1), np.pad(v, (w.size, 0)), [np.pad(m, 2, mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
np.pad(v, 1, constant_values=s), np.delete(w, 0), np.delete(m, -1, 1), np.insert(v, 0, s), np.insert(m, 1, v, 1)
np.diag(v), np.diag(q), np.diag(q, 1), np.trace(q), np.tril(m), np.triu(q, 1), q[np.diag_indices_from(q)]
np.dot(m, w), np.outer(v, w), np.kron(v, w), np.tensordot(t, m), np.einsum("ij,jk,kl,ii", q, q, m, q), np.vecdot(m, w)
np.take(m, i, 1), np.take_along_axis(m, i[:, None], 1), np.choose(i, [v, s, 1]), np.meshgrid(v, w), np.clip(v, 0, 1)
np.lib.stride_tricks.sliding_window_view(w, 2), np.subtract.outer(v, w), np.maximum.accumulate(m), np.logaddexp.reduce(m)
y = q.copy(); np.fill_diagonal(y, s); y[q > 0] = 1; y[:, b] = v[:, None]; np.add.at(y, i, 1); np.maximum.at(y, i, q); y
""")

# The shape or dtype of these depends on values.
VALUE_DEPENDENT = _lines("""
m[m > 0]
[s] * k, k * (1, 2)
np.where(m > 0)
np.compress(v > 0, m, 0)
np.extract(m > 0, m)
np.repeat(v, (v > 0) + 1)
np.delete(v, v > 0)
np.insert(v, v.argmax(), s)
np.trim_zeros(np.pad(v, 2)), np.trim_zeros(np.pad(v, 2), "b"), np.trim_zeros(0 * v)
np.arange(s, 3, s)
np.zeros(v.argmax() + 1)
np.real_if_close(v + 0j), np.real_if_close(z)
np.emath.sqrt(v), np.emath.log(v * v), np.emath.arcsin(v / 9), np.emath.power(-s, 0.5), np.emath.logn(2, v)
np.add.reduceat(w, (v > 0) * 2)
y = v.copy(); y[v > 0] = v[v > 0][::-1]; y
np.piecewise(w, [w > 0], [lambda x: x - x.mean()])
""")
