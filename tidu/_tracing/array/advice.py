"""What to tell a user whose traced value has reached code that cannot take it."""

from __future__ import annotations

import sys
import traceback
from types import FrameType
from typing import Any

from tidu_rules.errors import TraceError
from tidu_rules.source import Source, is_installed, is_tidus

_SUBSTITUTE = (
    "Give {0} a rule with tidu.substitute(function)(replacement), where the replacement is a function that tidu can "
    "follow, a tidu.Primitive or a tidu.custom_jvp."
)
# Converted code holds the module of this name among its constants.
_RUNTIME = "tidu._tracing.follow.runtime"


def name_of(function: Any) -> str:
    """Of a compiled function. The qualified names that binding generators make up are of no use to a reader."""
    name, module = getattr(function, "__name__", None) or repr(function), getattr(function, "__module__", None)
    return f"{module}.{name}" if getattr(sys.modules.get(module or ""), name, None) is function else name


def no_rule(name: str) -> TraceError:
    """For a compiled function that was given a traced value."""
    frames = _calls()
    own = [frame for frame in frames if not is_installed(frame.f_code.co_filename)]
    chain = "".join(f"\n  {_line(frame).quote()}" for frame in frames)
    if frames and frames[-1] in own and not _is_converted(frames[-1]):
        remedy = f"{frames[-1].f_code.co_name} runs as it is, so call a tidu.Primitive for it there."
    else:
        remedy = _SUBSTITUTE.format("it, or a function that calls it," if len(frames) > 1 else "it")
    message = f"{name} does not work on traced arrays. {remedy}"
    return TraceError(
        message + f" It was reached through:{chain}\nfrom" * (len(frames) > 1), (own and _line(own[-1])) or None
    )


def name_the_routine(error: TraceError) -> None:
    """A refusal from deep inside SciPy says which of its public routines was called, if it has not yet."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        package, name = str(frame.f_globals.get("__name__")).partition("._")[0], frame.f_code.co_qualname
        if package.startswith("scipy.") and name.partition(".")[0] in getattr(sys.modules[package], "__all__", ()):
            if f"{package}." not in error.message.partition("\n")[0].replace(f"{package}._", ""):
                error.message = f"{package}.{name.removesuffix('.__init__')} cannot be followed here: {error.message}"
            return


def why_not_followed() -> str:
    """Why a conversion to plain data was tried, and what can be done about it there."""
    frames = _calls()
    if not frames:
        return ""
    code, module = frames[-1].f_code, frames[-1].f_globals.get("__name__")
    if _is_converted(frames[-1]):
        return f"Compiled code asked for it here. {_SUBSTITUTE.format('that function')}"
    if is_installed(code.co_filename):
        name = f"{module}.{code.co_qualname}"
        return f"tidu could not follow the call into {name}. {_SUBSTITUTE.format('a function that calls it')}"
    return (
        f"{code.co_name} runs as it is, since its source is missing or has been edited, or it is under "
        "tidu.as_is, or such code called it. "
        "There, `import tidu.numpy as np`, make arrays with its functions, and use them in place of the math module's."
    )


def _is_converted(frame: FrameType) -> bool:
    return any(getattr(constant, "__name__", None) == _RUNTIME for constant in frame.f_code.co_consts)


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
