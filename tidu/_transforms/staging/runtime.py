"""All that code with converted loops and branches can name."""

# ruff: noqa: F401
from tidu._tracing.follow.side_effects import made
from tidu._transforms.staging import slices  # registers what serves slices with traced bounds
from tidu._transforms.staging.branches import (
    after,
    and_,
    assert_,
    chain,
    choose,
    contains,
    if_,
    managing,
    not_,
    or_,
    raising,
    returned,
    truth,
    trying,
)  # fmt: skip
from tidu._transforms.staging.comprehensions import collect, total
from tidu._transforms.staging.iterables import described
from tidu._transforms.staging.loops import for_, while_
from tidu._transforms.staging.variables import BREAK, CONTINUE, bound, entered, finished, returning, will_assign
