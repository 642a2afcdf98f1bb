"""Writes random programs over Python's whole syntax, and holds their converted copies to what they do.

python -m tests.tidu._tracing.follow.random_programs FIRST COUNT
"""

import random
import re
import sys
import tempfile
import textwrap
import warnings
from pathlib import Path

from tests.tidu._tracing.follow.comparing import DIALECTS, is_converted, loaded, outcome, shown

# Whatever is evaluated leaves a note, so the notes show the order of evaluation too.
LIBRARY = """
import collections, contextlib, dataclasses, enum, functools, itertools, math, operator, sys, typing
import numpy as np

NOTES, CALLERS, counter = [], set(), 0

def note(value):
    NOTES.append(repr(value))
    CALLERS.add(sys._getframe(1).f_code)
    return value

def gather(first=0, /, second=1, *rest, key=2, **others):
    return note((first, second, rest, key, others))[0]

def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        note(function.__name__)
        return function(*arguments, **keywords)
    return wrapper

def scaled(factor):
    return lambda function: lambda x: note(factor * function(x))

def countdown(n):
    try:
        while n > 0:
            n -= 1 + ((yield note(n)) or 0)
    except GeneratorExit:  # leaves no note, as Python does not promise when it drops a generator
        return None
    return note(-1)

@contextlib.contextmanager
def section(value):
    note("in")
    try:
        yield value
    finally:
        note("out")

class Guard:
    def __init__(self, *swallowed): self.swallowed = swallowed
    def __enter__(self): return note(len(self.swallowed))
    def __exit__(self, kind, error, traceback): return note(kind) in self.swallowed

class Doubled:
    def __set_name__(self, owner, name): self.name = "_" + name
    def __get__(self, instance, owner): return note(getattr(instance, self.name, 0))
    def __set__(self, instance, value): setattr(instance, self.name, note(2 * value % 17))

class Box:
    doubled, scale = Doubled(), 3
    def __init__(self, value=0): self.value, self.__secret, self.items = note(value) % 19, 5, [1, 2, 3]
    def __repr__(self): return f"{type(self).__name__}({vars(self)})"
    def __add__(self, other): return Box(note(self.value) + getattr(other, "value", other))
    def __radd__(self, other): return Box(note(other) - self.value)
    def __sub__(self, other): return Box(note(1)) if isinstance(other, Box) else note(NotImplemented)
    def __rmul__(self, other): return Box(note(len(str(other))))
    def __imul__(self, other): return note(NotImplemented) if other == 2 else self
    def __mul__(self, other): return Box(note(self.value + 1))
    def __matmul__(self, other): return note(self)
    def __neg__(self): return Box(note(-self.value))
    def __abs__(self): return note(self)
    def __float__(self): return note(self.value + 0.5)
    def __lt__(self, other): return note(self.value < other.value) if isinstance(other, Box) else note(NotImplemented)
    def __eq__(self, other): return note(self.value == other.value) if isinstance(other, Box) else note(NotImplemented)
    def __bool__(self): return self.value > 3
    def __len__(self): return len(self.items)
    def __contains__(self, item): return note(item) in self.items
    def __call__(self, x, k=1): return note(x * k + self.__secret)
    def __getitem__(self, index): return self.items[note(index)]
    def __setitem__(self, index, value): self.items[note(index)] = value
    def __delitem__(self, index): note(index)
    def step(self, x): return note(self.value + x)
    @property
    def level(self): return note(self.value)
    @level.setter
    def level(self, new): self.value = note(new) % 19
    @level.deleter
    def level(self): self.value = note(0)
    @functools.cached_property
    def once(self): return note(self.value)
    @classmethod
    def of(cls, x): return note(cls)(x)
    @staticmethod
    def twice(x): return note(2 * x)

class Crate(Box):
    def __init__(self, value=0, *, extra=1):
        super().__init__(value + extra)
    def __radd__(self, other): return Crate(note(7))
    def __gt__(self, other): return note(True)
    def __iter__(self): yield from note(self.items)
    def __getattr__(self, name): return note(4) if name == "absent" else super().__getattribute__(name)
    def step(self, x): return super().step(x) if x > 2 else note(x)
    @property
    def level(self): return note(super().level + 1)

class Steps:
    __slots__ = ("left",)
    def __new__(cls, left): return note(range(2)) if left == 3 else super().__new__(cls)
    def __init__(self, left): self.left = left % 5
    def __iter__(self): return self
    def __next__(self):
        if (left := note(self.left)) <= 0:
            raise StopIteration
        self.left -= 1
        return left
    def __repr__(self): return "Steps"

@dataclasses.dataclass
class Point:
    x: float
    y: float = 1
    tags: list = dataclasses.field(default_factory=list)
    shift: dataclasses.InitVar[int] = 0
    def __post_init__(self, shift): self.x = note(self.x + shift)

@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Fixed:
    x: float
    def __post_init__(self): object.__setattr__(self, "x", note(self.x % 7))

class Pair(typing.NamedTuple):
    x: float
    y: float = 2
    def total(self): return note(self.x + self.y)

class Colour(enum.IntEnum):
    RED, BLUE = 1, 2

class Refused(ValueError):
    def __init__(self, code): super().__init__(note(code))
"""

START = """
def f():
    global counter
    a, b, c, xs, d, box, v, m = 1, 2.5, 3, [3, 1, 2, 5, 4, 0], {0: 1, "k": 2}, Box(2), np.arange(6.0), np.eye(3)
    def bump(by=1):
        nonlocal c
        c = note(c + by) % 11
        return c
"""
END = "    return a, b, c, xs, d, box, v, m, counter\n"

# `<kind>` is replaced by one of the lines of that kind. The first few of each are those that end the expansion.
# fmt: off
GRAMMAR = {
    "n": (7, """a ¦ b ¦ c ¦ <i> ¦ 0.5 ¦ counter ¦ bump()
        note(<n>) ¦ note(<n>) ¦ (<n> <op> <n>) ¦ (<n> <op> <n>) ¦ (<i> <bit> <i>) ¦ (-<n>) ¦ (+<n>) ¦ (~<i>) ¦ <n> ** 2
        (<n> if <t> else <n>) ¦ (<n> and <n>) ¦ (<n> or <n> or <n>) ¦ <t> ¦ (b := <n> % 13) ¦ <s>[<i>] ¦ d[<i>]
        d.get(<i>, <n>) ¦ d.setdefault(<i>, <n>) ¦ xs.pop() ¦ len(<s>) ¦ abs(<n>) ¦ int(<n>) ¦ float(<n>) ¦ float(<o>)
        round(<n>) ¦ sum(<g>) ¦ sum(<g>, start=<n>) ¦ sum(<n> for a in <g> if <t>) ¦ sum([<n> for c in <g>])
        min(<n>, <n>) ¦ max(<g>) ¦ max(<g>, key=<f>, default=<n>) ¦ min(<g>, key=<f>) ¦ next(iter(<g>), <n>)
        math.hypot(<n>, <n>) ¦ math.sqrt(<n>) ¦ math.fsum(<g>) ¦ math.dist(<s>[:2], (1, 2)) ¦ divmod(<n>, <n>)[1]
        gather(<n>, *<s>, key=<n>, other=<n>) ¦ gather(key=<n>, *<g>) ¦ gather(**{"second": <n>, "function": <n>})
        <f>(<n>) ¦ <f>(<n>) ¦ (lambda a, k=<n>: <n> + k)(<n>) ¦ functools.reduce(operator.add, <g>, <n>) ¦ <o>.value
        <o>.level ¦ <o>.once ¦ <o>.doubled ¦ <o>.absent ¦ <o>.scale ¦ <o>[<i>] ¦ getattr(<o>, "level") ¦ <o>(<n>, k=<n>)
        getattr(<o>, "absent", <n>) ¦ Point(<n>, shift=<n>).x ¦ dataclasses.replace(Fixed(1), x=<n>).x ¦ Colour(<i>)
        Pair(<n>).total() ¦ Pair(*<s>)._replace(y=<n>).y ¦ len(<x>) ¦ <v>[<i>] ¦ <v>.sum() ¦ m[<i>, <i>] ¦ (v @ <v>)
        operator.getitem(<s>, <i>) ¦ operator.sub(<n>, <n>) ¦ collections.Counter(<g>)[<i>] ¦ <e>"""),
    "e": (1, """a ¦ <n>() ¦ (<n> + <x>) ¦ (<o> - <n>) ¦ (<s> < <o>) ¦ <n>.absent ¦ <n>[0] ¦ Box(1, 2) ¦ Guard(k=1)
        gather(unknown) ¦ len(<n>) ¦ sum(<n>) ¦ sum([<x>], "") ¦ max() ¦ min(<n>, <n>, default=0)
        Point() ¦ (~<o>) ¦ getattr(<o>, <i>) ¦ int(<x>) ¦ eval("a + <i>") ¦ locals()["a"] ¦ late"""),
    "i": (5, "0 ¦ 1 ¦ 2 ¦ 3 ¦ (-1) ¦ note(<i>) ¦ int(<n>) % 3"),
    "op": (6, "+ ¦ - ¦ * ¦ / ¦ // ¦ %"),
    "bit": (5, "& ¦ | ¦ ^ ¦ << ¦ >>"),
    "is": (6, "< ¦ <= ¦ == ¦ != ¦ > ¦ >="),
    "t": (3, """(a < b) ¦ (c > 2) ¦ (a != c)
        (<n> <is> <n>) ¦ (<n> <is> <n>) ¦ (<n> <is> <n> <is> <n>) ¦ (not <t>) ¦ (<t> and <t>) ¦ (<t> or <t>) ¦ (not <o>)
        (<n> in <g>) ¦ (<n> not in <o>) ¦ (<o> < <o>) ¦ (<o> == <n>) ¦ (<o> != <o>) ¦ (<o> > <o> > <o>) ¦ (<o> is box)
        (<s> == <s>) ¦ (<n> is not None) ¦ (<n> < <n> in <s>) ¦ any(<t> for a in <g>) ¦ all(map(<f>, <g>))
        isinstance(<n>, int) ¦ (type(<n>) is float) ¦ (Fixed(<n>) < Fixed(<n>)) ¦ (Point(<n>) == Point(<n>))
        hasattr(<o>, "absent") ¦ bool(<s>)"""),
    "s": (2, """xs[:7] ¦ [a, b]
        [<n>, <n>, *<g>] ¦ list((<n>, <n>)) ¦ <s>[<i>:] ¦ <s>[::-1] ¦ <s>[<i>:<i>:<i>] ¦ (<s> + <s>) ¦ (<s> * <i>)
        [<n> for a in <g>] ¦ [<n> for a in <g> if <t> if <t>] ¦ [<n> for a in <s> for c in range(2)] ¦ list(<g>)
        [<n> for a, c in <p>] ¦ [<n> for a, *_ in <p>] ¦ [h() for h in [lambda: a for a in <g>]] ¦ sorted(<g>)
        sorted(<g>, key=<f>, reverse=bool(<t>)) ¦ sorted({<n> for c in <g>} | {<n>})
        list({a: <n> for a in <g>}.values())
        list({**d, <i>: <n>}.values()) ¦ [o.value for o in sorted([<o>, <o>])] ¦ <v>.tolist() ¦ <o>[<i>:]"""),
    "g": (3, """range(3) ¦ range(6) ¦ (a, c)
        <s> ¦ <s> ¦ <v> ¦ <o> ¦ range(<i>, 7) ¦ reversed(<s>) ¦ countdown(<i>) ¦ Steps(<n>) ¦ (<n> for c in <g> if <t>)
        map(<f>, <g>) ¦ filter(<f>, <g>) ¦ itertools.accumulate(<g>, gather) ¦ itertools.starmap(gather, <p>)
        itertools.islice(itertools.count(<i>), 3) ¦ reversed(range(<i>, 6))"""),
    "p": (1, """[(1, 2), (3, 4)] ¦ enumerate(<g>) ¦ enumerate(<g>, start=<i>) ¦ zip(<g>, <g>) ¦ [<s>, <s>]
        zip(<g>, <g>, strict=True) ¦ zip(itertools.count(), <g>) ¦ m[:, :2]"""),
    "o": (1, """box ¦ box ¦ Box(<n>) ¦ Crate(<n>, extra=<n>) ¦ Crate.of(<n>) ¦ (<o> + <o>) ¦ (<n> + <o>) ¦ (<o> - <o>)
        (<s> * <o>) ¦ (<o> @ <n>) ¦ (-<o>) ¦ abs(<o>) ¦ sum(Box(a) for a in <g>) ¦ max(<o>, <o>) ¦ (<o> or <o>)"""),
    "f": (3, """note ¦ abs ¦ bump ¦ (lambda a: <n>) ¦ <o> ¦ <o>.step ¦ Box.twice ¦ logged(<f>) ¦ scaled(<n>)(<f>)
        functools.partial(gather, key=<n>) ¦ functools.partial(Box.step, <o>) ¦ functools.cache(<f>) ¦ np.sin"""),
    "v": (1, """v ¦ (<v> * <n>) ¦ (<v> + <v>) ¦ np.full(6, <n>) ¦ <v>[::-1] ¦ np.cos(<v>) ¦ np.where(<v> > 1, <n>, v)
        np.fromiter(itertools.cycle([<n>]), float, 6) ¦ np.r_[<n>, v[1:]] ¦ np.vectorize(<f>, [float])(v)"""),
    "x": (1, """'text' ¦ f'{<n>}' ¦ f'{<n>!r:>{<i> + 4}}' ¦ f'{a=} {<o>}' ¦ ('%s %d' % (<n>, <n>)) ¦ str(<s>)
        ('%(a)s' % locals() if <t> else '')"""),
    "place": (10, "a ¦ b ¦ counter ¦ xs[<i>] ¦ d[<i>] ¦ <o>.value ¦ <o>.level ¦ <o>.doubled ¦ <o>[<i>] ¦ v[<i>]"),
    "outer": (1, "nonlocal b, box, xs, d, v; global counter"),
    "error": (4, "ValueError ¦ (LookupError, TypeError) ¦ ArithmeticError ¦ Exception"),
    "exit": (1, "return <n> ¦ raise Refused(<n>) ¦ raise KeyError ¦ raise ValueError('%(a)s' % locals()) from None"),
    "do": (3, r"""note(<n>) ¦ <place> = <n> % 23 ¦ <place> <op>= <n> % 5
        <place> = <place> = <n> % 23 ¦ <place>, <place> = <n> % 7, <n> % 7 ¦ a, *xs = <g> ¦ (a, b), [c, *_] = <s>, <s>
        b: float = <n> % 9 ¦ late: int ¦ late = <n> ¦ note(<x>) ¦ xs.append(<n>) ¦ xs += <s>[:2] ¦ xs[<i>:] = <s>[:7]
        xs.sort(key=<f>) ¦ d |= {<i>: <n>} ¦ box += <n> ¦ box *= <i> ¦ box = <o> ¦ box.items += [<n>] ¦ v += <n> % 3
        v[<i>:] *= 0.5 ¦ m[<i>, ...] = <n> ¦ m[*[<i>], 1] -= <n> ¦ np.add(v, 1, out=v) ¦ setattr(<o>, "level", <n>)
        del xs[<i>], d[<i>] ¦ del <o>.level ¦ del <o>[<i>] ¦ late = <n>; del late ¦ assert <t>, <n> ¦ assert (b := <i>)
        import math as late ¦ Fixed(1).x = <n> ¦ if <t>: <exit> ¦ if <t>: <jump> ¦ if <t>: <jump>
        if <t>:{} ¦ if <t>:{}\nelse:{} ¦ if <t>:{}\nelif <o>:{}\nelse:{} ¦ if <t>:{}\n <jump>\nelse:{}
        for a in <g>:{loop} ¦ for c in <g>:{loop}\nelse:{} ¦ for <place>, b in <p>:{loop}
        for a in xs:\n if len(xs) < 8: xs.append(a) ¦ for a in range(40):\n b = (b + <n>) % 7
        turns# = iter(range(<i>))\nwhile next(turns#, None) is not None and <t>:{loop}\nelse:{}
        turn# = 0\nwhile True:\n if (turn# := turn# + 1) > 2: break{loop}
        try:{}\nexcept <error> as error:\n note(error){} ¦ try:{}\nfinally:{} ¦ try:{}\nexcept:{}\n raise
        try:{}\nexcept <error>:{}\nelse:{}\nfinally:{} ¦ try:{}\nexcept* <error> as group:\n note(group.exceptions)
        with Guard(KeyError, Refused) as <place>, section(<n>) as b:{} ¦ with contextlib.suppress(<error>):{}
        match <n>:\n case 0 | 1 as a:{ }\n case float(b) if <t>:{ }\n case Colour.RED | -1:{ }
        match <s>:\n case [a, *late] if <t>:{ }\n case _:{ }
        match (Point(<n>), d):\n case Point(x=1 | 2.5), {'k': a, **late}:{ }\n case [Point(b), _]:{ }
        def inner#(a, k=<n>):\n <outer>{def}\n return <n>\nnote(inner#(<n>))
        @scaled(<n>)\n@logged\ndef inner#(c):\n return <n>\nnote(inner#(<n>))
        def g#(a):\n <outer>\n yield <n>{def}\n b = yield from countdown(2)\nnote(list(g#(<n>)))
        late = countdown(5)\nnote((next(late), late.send(<i>), late.close()))
        class Local#(Box):\n size = 2\n def step(self, a): return super().step(<n>)\nnote((Local#, Local#().step(<n>)))
        async def later#(): return <n>\ntry: later#().send(None)\nexcept StopIteration as stop: note(stop.value)"""),
}
# fmt: on
if sys.version_info >= (3, 14):
    NEWER = r"type Alias# = list[a] ¦ note(t'{<n>!r} and {<n>}'.values) ¦ def same#[T](a: T) -> T: return <n>\nsame#(1)"
    GRAMMAR["do"] = GRAMMAR["do"][0], f"{GRAMMAR['do'][1]} ¦ {NEWER}"
CHOICES = {kind: (ends, re.split(r" ¦ |\n +", text)) for kind, (ends, text) in GRAMMAR.items()}


class Writer:
    def __init__(self, seed):
        self.random, self.names = random.Random(seed), 0

    def expanded(self, kind, depth, in_loop=False):
        if kind == "jump":
            return self.random.choice(["break", "continue"]) if in_loop else self.expanded("exit", depth)
        ends, choices = CHOICES[kind]
        self.names += 1
        text = self.random.choice(choices if depth > 0 else choices[:ends]).replace("#", str(self.names))

        def part(found):
            if found[1]:
                return self.expanded(found[1], self.random.randint(0, 2) if kind == "do" else depth - 1, in_loop)
            is_in_loop = found[2] == "loop" or (in_loop and found[2] != "def")
            block = [self.expanded("do", depth - 1, is_in_loop) for _ in range(self.random.randint(1, 2))]
            return "\n" + textwrap.indent("\n".join(block), "  " if found[2] == " " else " ")

        return re.sub(r"<([a-z]+)>|\{(| |loop|def)\}", part, text.replace(r"\n", "\n"))

    def statement(self):
        """One that goes on after an exception. The grammar allows a few that Python does not, such as some walruses."""
        while True:
            text = textwrap.indent(self.expanded("do", 3), " ")
            text = textwrap.indent(f"try:\n{text}\nexcept Exception as error:\n note(error)\n", "    ")
            try:
                with warnings.catch_warnings(action="ignore"):
                    compile(START + text, "", "exec")
                return text
            except SyntaxError:
                continue


def program(seed):
    writer = Writer(seed)
    return START + "".join(writer.statement() for _ in range(6)) + END


def observed(library, path, dialect):
    """All that a run of the program does."""
    library.NOTES.clear()
    library.CALLERS.clear()
    namespace = dict(vars(library))
    with warnings.catch_warnings(action="ignore"):
        exec(compile(path.read_text(), str(path), "exec"), namespace)
    result = outcome(namespace["f"], dialect)
    # A block reads its function's variables as a closure does, so Python words their absence differently.
    unbound = r"\w+(: \w+)?\(.cannot access \w+ variable (\S+) .*"
    return [re.sub(unbound, r"unbound \2", shown(x)) for x in [*library.NOTES, *result, namespace["counter"]]]


def compare(library, text, path):
    """Gives, for each dialect, the functions that left notes, each with whether it was converted."""
    path.write_text(text, encoding="utf-8")
    expected, callers = observed(library, path, None), {}
    for dialect in DIALECTS:
        found = observed(library, path, dialect)
        for position, (ours, pythons) in enumerate(zip([*found, None], [*expected, None])):
            assert ours == pythons, f"note {position} of {path.name} is {ours} with {dialect}, not {pythons}"
        callers[dialect] = {(code.co_qualname, is_converted(code)) for code in library.CALLERS}
    return callers


def main(first, count):
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        library = loaded(Path(folder, "library.py"), LIBRARY)
        for seed in range(first, first + count):
            try:
                compare(library, program(seed), Path(folder, f"program{seed}.py"))
            except AssertionError as error:
                failed += 1
                print(str(error)[:400], flush=True)
    print(f"{count - failed} agree, {failed} do not")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
