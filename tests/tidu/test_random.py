import itertools

import numpy as np
import pytest
from scipy import stats

import tidu
from tests.tidu._tracing.surface.numerical_calls import staged, table
from tidu import random
from tidu._tracing.surface.threefry import threefry

KEY, MANY = random.key(2024), 20_000
UNLIKELY = 1e-3


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [  # threefry2x32 with 20 rounds, from Random123's kat_vectors
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
@pytest.mark.parametrize(
    "run", [threefry, staged(threefry), tidu.jit(threefry)], ids=["plain", "reference", "compiled"]
)
def test_threefry_gives_its_published_vectors(run, key, counter, expected):
    words = run(np.array(key, np.uint32), *np.array(counter, np.uint32)[:, None])
    assert tuple(np.concatenate(words)) == expected


@table(
    lambda key: (random.split(key, (2, 3)), random.fold_in(key, 5), random.key(key[1])),
    lambda key: (random.uniform(key), random.uniform(key, (2, 3), np.float32, [0, 1, 2], 7)),
    lambda key: (random.normal(key, 5), random.normal(key, (), np.float32), random.normal(key, (2,), complex)),
    lambda key: (random.bernoulli(key), random.bernoulli(key, [0.2, 0.7], (9, 2))),
    lambda key: (random.randint(key, (), 0, 10), random.randint(key, (4, 2), [-5, 0], 128, np.int8)),
    lambda key: (random.categorical(key, np.eye(3), 0, (5, 3)), random.categorical(key, np.ones(4), 0, (3,), False)),
    lambda key: (
        random.permutation(key, 6),
        random.permutation(key, np.eye(3), 1),
        random.permutation(key, np.eye(3), 0, True),
    ),
)
@pytest.mark.filterwarnings("error")
def test_a_key_gives_the_same_bits_plain_staged_compiled_and_batched(call):
    keys = random.split(KEY, 3)
    batched = tidu.vmap(call)(keys)
    for position, key in enumerate(keys):
        expected = call(key)
        assert all(type(x) is np.ndarray if x.ndim else isinstance(x, np.generic) for x in expected)
        for found in staged(call)(key), tidu.jit(call)(key), [x[position] for x in batched]:
            for a, b in zip(found, expected, strict=True):
                np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_floats_have_their_distributions(dtype):
    assert stats.kstest(random.uniform(KEY, (MANY,), dtype, 2, 5), "uniform", (2, 3)).pvalue > UNLIKELY
    assert stats.kstest(random.normal(KEY, (MANY,), dtype), "norm").pvalue > UNLIKELY


def test_a_narrow_uniform_never_rounds_up_to_one():
    assert random.uniform(KEY, (MANY,), np.float16).max() < 1


def test_a_normal_draw_is_the_quantile_of_its_fraction_out_to_the_last():
    tails = np.arange(1, 40, 2) * 2.0 ** np.arange(-53, -6)[:, None]
    p = np.hstack([tails.ravel(), 1 - tails.ravel(), random.uniform(KEY, (2000,))])
    np.testing.assert_allclose(random._normal_quantile(p), stats.norm.ppf(p), rtol=4e-15)


def test_a_complex_normal_has_variance_one():
    assert np.var(random.normal(KEY, (MANY,), complex)) == pytest.approx(1, abs=0.03)


def test_keys_that_are_split_or_folded_are_uncorrelated():
    keys = [KEY, *random.split(KEY), random.fold_in(KEY, 7), random.key(2025)]
    correlation = np.corrcoef([random.normal(key, (MANY,)) for key in keys])
    assert np.abs(correlation - np.eye(5)).max() < 4 / np.sqrt(MANY)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (-2, 4, np.int64),
        (0, 256, np.uint8),
        (0, 3 << 62, np.uint64),
        (-(2**63), 2**63, np.int64),
        (0, 2**64, np.uint64),
    ],
)
def test_integers_are_uniform_over_any_range(low, high, dtype):
    bins = min(high - low, 8)
    places = [(draw - low) * bins // (high - low) for draw in random.randint(KEY, (MANY,), low, high, dtype).tolist()]
    assert set(places) == set(range(bins))
    assert stats.chisquare(np.bincount(places)).pvalue > UNLIKELY


def test_choices_have_their_probabilities():
    p = np.array([0.1, 0.6, 0.3])
    assert stats.chisquare(np.bincount(random.categorical(KEY, np.log(p), shape=(MANY,))), p * MANY).pvalue > UNLIKELY
    assert stats.binomtest(int(random.bernoulli(KEY, 0.3, (MANY,)).sum()), MANY, 0.3).pvalue > UNLIKELY
    assert sorted(random.categorical(KEY, np.log(p), shape=(3,), replace=False)) == [0, 1, 2]


def test_every_permutation_is_as_likely():
    orders, counts = np.unique(
        tidu.vmap(lambda key: random.permutation(key, 3))(random.split(KEY, 3000)), axis=0, return_counts=True
    )
    assert list(map(tuple, orders)) == list(itertools.permutations(range(3)))
    assert stats.chisquare(counts).pvalue > UNLIKELY


def test_derivatives_flow_through_bounds_and_shuffles():
    assert tidu.grad(lambda high: random.uniform(KEY, maxval=high))(3.0) == random.uniform(KEY)
    slope = tidu.grad(lambda x: random.permutation(KEY, x)[0])(np.zeros(5))
    assert slope.tolist() == np.eye(5)[random.permutation(KEY, 5)[0]].tolist()


@table(
    lambda: random.key(1.5),
    lambda: random.key(2**64),
    lambda: random.normal(0),
    lambda: random.normal(random.split(KEY)),
    lambda: random.normal(KEY, (-1,)),
    lambda: random.normal(KEY, 2.5),
    lambda: random.uniform(KEY, (), int),
    lambda: random.uniform(KEY, (), maxval=[1.0, 2.0]),
    lambda: random.randint(KEY, (), 3, 3),
    lambda: random.randint(KEY, (), 0, 300, np.uint8),
    lambda: random.randint(KEY, (), 0, 2.5),
    lambda: random.categorical(KEY, np.ones(2), shape=(3,), replace=False),
    lambda: random.permutation(KEY, np.ones(2), axis=1),
)
def test_bad_arguments_are_refused_at_the_users_line(call):
    with pytest.raises(tidu.Error, match=r"test_random\.py"):
        call()
