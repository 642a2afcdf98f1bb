"""What to tell a user whose traced value has reached code that cannot take it."""

from __future__ import annotations

import sys
from types import FrameType

from tidu_rules.errors import TraceError
from tidu_rules.source import Source, is_installed, is_tidus

_SUBSTITUTE = (
    "Give it a rule with tidu.substitute({0})(replacement), where the replacement is a function that tidu can follow, "
    "a tidu.Primitive or a tidu.custom_jvp."
)
# Converted code holds the module of this name among its constants.
_RUNTIME = "tidu._tracing.follow.runtime"


def no_rule(name: str) -> TraceError:
    """For a compiled function that was given a traced value."""
    frames = _calls()
    own = [frame for frame in frames if not is_installed(frame.f_code.co_filename)]
    chain = "".join(f"\n  {_line(frame).quote()}" for frame in frames)
    message = f"{name} does not work on traced arrays. {_SUBSTITUTE.format(name)}"
    return TraceError(
        message + f" It was reached through:{chain}\nfrom" * (len(frames) > 1), (own and _line(own[-1])) or None
    )


def why_not_followed() -> str:
    """Why a conversion to plain data was tried, and what can be done about it there."""
    frames = _calls()
    if not frames:
        return ""
    code, module = frames[-1].f_code, frames[-1].f_globals.get("__name__")
    if any(getattr(constant, "__name__", None) == _RUNTIME for constant in code.co_consts):
        return f"Compiled code asked for it here. {_SUBSTITUTE.format('that function')}"
    if is_installed(code.co_filename):
        name = f"{module}.{code.co_qualname}"
        return f"tidu could not follow the call into {name}. {_SUBSTITUTE.format(name)}"
    return (
        f"{code.co_name} runs as it is, since it has no source file, is under tidu.as_is, or was called by such code. "
        "There, `import tidu.numpy as np`, make arrays with its functions, and use them in place of the math module's."
    )


def _calls() -> list[FrameType]:
    """The frames that are not tidu's, from the function that the innermost transform called."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_tidus(frame.f_code.co_filename):
            frames.append(frame)
        elif frames and frame.f_code.co_name == "run_followed":
            break
        frame = frame.f_back
    return frames[::-1]


def _line(frame: FrameType) -> Source:
    return Source(frame.f_code.co_filename, frame.f_lineno)
