import tracemalloc

import numpy as np
import pytest
import scipy
from scipy import spatial
from scipy.spatial import distance
from scipy.spatial.transform import RigidTransform, Rotation, RotationSpline, Slerp

import tidu
from tests.tidu._scipy.comparing import X, agrees, each, entries

T, Y = np.linspace(0.5, 1, 3), np.cos(np.arange(6.0))
Q = np.cos(np.arange(12.0) ** 2).reshape(4, 3)
WEIGHTED = ["euclidean", "sqeuclidean", "cityblock", "chebyshev", "cosine", "correlation", "braycurtis", "canberra"]
HAS_ROTATIONS = np.lib.NumpyVersion(scipy.__version__) >= "1.17.0"
with_rotations = pytest.mark.skipif(not HAS_ROTATIONS, reason="Rotation is compiled")


def points(x):
    return np.sin(3 * np.outer(np.arange(1, 5), x[:3]) + x[3:])


def nothing(x):
    """A vector that is 0 at `X`."""
    return x[:3] - X[:3]


CALLS = [
    lambda x: [distance.cdist(points(x), Q * x[:3], metric) for metric in [*WEIGHTED, "seuclidean", "mahalanobis"]],
    lambda x: [distance.pdist(points(x), metric, w=x[:3]) for metric in [*WEIGHTED, "hamming"]],
    lambda x: [distance.cdist(points(x), points(x), metric) for metric in ("euclidean", "cosine", "mahalanobis")],
    lambda x: (distance.pdist(Q, "mahalanobis", VI=points(x)[1:] + 3 * np.eye(3)), distance.pdist(Q, "se", V=x[:3])),
    lambda x: (distance.pdist(points(x), "minkowski", p=1.5), distance.pdist(Q, distance.minkowski, p=1 + x[0])),
    lambda x: distance.pdist(points(x) ** 2 * (Q > -0.5), "jensenshannon"),
    lambda x: (distance.cdist(points(x), Q, np.dot), distance.pdist(Q, lambda u, v: x[0] * u[0] if v[0] > 0 else v[1])),
    lambda x: (distance.squareform(x), distance.squareform(distance.cdist(points(x), points(x)))),
    lambda x: (distance.euclidean(x, Y, x), distance.sqeuclidean(x, Y), distance.minkowski(x, Y, 3)),
    lambda x: (distance.cityblock(x, Y), distance.chebyshev(x, Y), distance.cosine(x, Y), distance.correlation(x, Y)),
    lambda x: (distance.mahalanobis(x, Y, np.diag(x)), distance.seuclidean(x, Y, x), distance.jensenshannon(x, Y**2)),
    lambda x: (distance.braycurtis(x, Y), distance.canberra(x, Y), distance.hamming(x, Y) * x),
    lambda x: (spatial.distance_matrix(points(x), points(x)), spatial.minkowski_distance(points(x), T, 3)),
    lambda x: (spatial.procrustes(points(x), Q), spatial.geometric_slerp([1, 0], [0, 1], x)),
]
ROTATION_CALLS = [
    lambda x: (Rotation.from_rotvec(x[:3]).as_matrix(), Rotation.from_rotvec(400 * points(x), True).as_rotvec(True)),
    lambda x: (Rotation.from_quat(x[:4], scalar_first=True).apply(Q), Rotation.from_mrp(x[:3]).inv().as_mrp()),
    lambda x: (Rotation.from_euler("xyz", x[:3]).as_euler("ZYX"), Rotation.from_euler("zy", [x[0], 1]).as_euler("yxy")),
    lambda x: Rotation.from_matrix(2 * np.eye(3) + points(x)[1:]).as_quat(canonical=True),
    lambda x: (Rotation.from_rotvec(T).apply(points(x), inverse=True), Rotation.from_rotvec(Q).mean(x[:4]).as_quat()),
    lambda x: (Rotation.from_rotvec(T) * Rotation.from_rotvec(points(x))[1:3] ** 2.5).magnitude(),
    lambda x: Rotation.concatenate([Rotation.from_davenport(np.eye(3), "e", x[:3]), Rotation.identity()]).as_quat(),
    lambda x: Rotation.align_vectors(points(x), Q)[0].as_quat(),
    lambda x: Slerp([0, 1, 2, 3], Rotation.from_rotvec(points(x)))(x).as_quat(),
    lambda x: (Rotation.from_rotvec(nothing(x)).as_quat(), Rotation.from_mrp(nothing(x)).as_rotvec()),
    lambda x: Rotation.from_matrix(np.eye(3) + 9 * np.outer(nothing(x), T)).as_euler("xyz"),
    lambda x: (Rotation.from_rotvec(T) ** (1 + nothing(x)[0])).as_quat(),
]


@each(CALLS)
@pytest.mark.filterwarnings("ignore:.*is deprecated in favor of:DeprecationWarning")
def test_a_call_agrees_with_scipy(call):
    agrees(call)


@with_rotations
@each(ROTATION_CALLS)
def test_a_rotation_agrees_with_scipy(call):
    agrees(call)


def test_a_large_table_is_made_in_blocks(monkeypatch):
    monkeypatch.setattr("tidu._scipy.spatial.distance.MOST_DIFFERENCES", 60)
    rows = np.arange(1, 8)[:, None]
    agrees(lambda x: distance.cdist(np.sin(rows * x)[:4], np.sin(rows * x), w=x))


def test_a_gradient_does_not_hold_the_differences_of_all_pairs():
    x = np.random.default_rng(0).normal(size=(200, 400))
    gradient = tidu.grad(lambda x: distance.cdist(x, x).sum())
    tracemalloc.start()
    try:
        result, (_, peak) = gradient(x), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert np.isfinite(result).all() and peak < len(x) * x.nbytes / 4


@pytest.mark.parametrize("options", [{}, {"w": T}, {"metric": "mahalanobis", "VI": np.eye(3)}])
def test_the_curvature_where_two_points_meet_is_not_taken_for_zero(options):
    with np.errstate(invalid="ignore"):
        curvature = tidu.hessian(lambda x: np.sum(distance.cdist(x[None], T[None], **options) ** 2))(T)
    assert all(np.isnan(entry) or entry >= 1 for entry in np.diag(curvature))


@with_rotations
@pytest.mark.filterwarnings("ignore:Gimbal lock")
def test_half_turns_and_gimbal_locks_give_scipys_values():
    def forms(quat):
        r = Rotation.from_quat(quat)
        angles = [r.as_euler(seq) for seq in ("xyz", "XZY", "zxz", "YXY")]
        return angles, r.as_rotvec(), r.as_mrp(), Rotation.from_matrix(r.as_matrix()).as_quat()

    quat = Rotation.create_group("O").as_quat() * np.array([1, -1])[:, None, None]
    quat = quat.reshape(-1, 4)
    np.testing.assert_allclose(entries(tidu.jvp(forms, (quat,), (quat,))[0]), entries(forms(quat)), atol=1e-14)


@with_rotations
def test_a_write_to_its_quaternion_leaves_a_rotation_as_it_was():
    def angle(x):
        r = Rotation.from_rotvec(x)
        r.as_quat()[:3] = 0
        return r.magnitude()

    np.testing.assert_allclose(tidu.grad(angle)(T), T / np.linalg.norm(T))


@pytest.mark.skipif(HAS_ROTATIONS, reason="Rotation is Python")
@each([lambda x: Rotation.from_rotvec(x), lambda x: Rotation.identity().apply(x), lambda x: Rotation([*x, 1])])
def test_a_compiled_rotation_says_which_scipy_is_needed(call):
    with pytest.raises(tidu.TraceError, match=r"Rotation.*SciPy 1\.17"):
        tidu.jit(call)(T)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: distance.cdist(points(x), Q, "jaccard"), tidu.TraceError, "cdist does not support the metric"),
        (lambda x: distance.cdist(points(x), Q, out=np.empty((4, 4))), tidu.TraceError, "`out`"),
        (lambda x: distance.pdist(points(x), p=3), TypeError, "`p`"),
        (lambda x: distance.pdist(points(x), w=-x[:3]), ValueError, "negative"),
        (lambda x: distance.pdist(points(x), w=x[:1]), tidu.ShapeError, "`w`"),
        (lambda x: distance.cdist(points(x), Q.T), tidu.ShapeError, "cdist"),
        (lambda x: distance.squareform(x[:4]), tidu.ShapeError, "squareform"),
        (lambda x: distance.squareform(np.outer(x, x)), ValueError, "diagonal"),
        (lambda x: spatial.KDTree(points(x)), tidu.TraceError, "KDTree"),
        (lambda x: spatial.ConvexHull(points(x)), tidu.TraceError, "ConvexHull"),
        (lambda x: RigidTransform.from_translation(x[:3]), tidu.TraceError, "RigidTransform"),
        (lambda x: RotationSpline(x[:4], Rotation.from_rotvec(Q)), tidu.TraceError, "RotationSpline"),
    ],
)
def test_what_cannot_be_computed_raises(call, error, message):
    with pytest.raises(error, match=message):
        tidu.jit(call)(X)
