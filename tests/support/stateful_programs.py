"""Random Python programs whose state changes inside a jitted function and between its calls.

A program is source text, grown from the grammar below. It runs once with `jit` and once without,
and all that it returned, raised and left behind must be the same, down to which objects are one.
"""

import collections
import math
import operator
import random
import re
import types

import numpy as np
from numpy.testing import assert_allclose

import fusile as fs
from fusile import nn

# A word in capitals stands for one of its choices. The first two of each end the recursion.
GRAMMAR = {
    "NUMBER": """SMALL | NUMBER_PLACE | NUMBER_PLACE | NUMBER_PLACE | k | (NUMBER + NUMBER)
        | (NUMBER * NUMBER % 7) | (NUMBER - SMALL) | min(NUMBER, NUMBER) | abs(NUMBER)
        | len(LIST) | (NUMBER if TEST else NUMBER) | math.floor(NUMBER / 2) | float(NUMBER)
        | sum(numbers) | table.get(KEY, 2) | BOX.twice | BOX.shifted(NUMBER)
        | float(ARRAY.sum()) | int(ARRAY[SLOT]) | sum(v for v in table.values()) | max(recent)
        | getattr(BOX, 'spare', 1) | helper(NUMBER) | sorted(numbers)[0] | len(table)
        | pair[SLOT] | RARE_NUMBER""",
    "RARE_NUMBER": """SMALL | k | random.randrange(4) | int(np.random.randint(4))
        | next(counter) | int(host.integers(4)) | TENSOR.sum().item() | (6 // (NUMBER % 4))
        | numbers[WHOLE % 4]""",
    "WHOLE": "k | SLOT | int(NUMBER)",
    "SMALL": "0 | 1 | 2 | 3 | -1 | 0.5 | 2.0",
    "SLOT": "0 | 1 | -1",
    "KEY": "'a' | 'b' | 'c' | k % 2",
    "BOX": "box | other | box.peer | given",
    "NUMBER_PLACE": """rate | count | BOX.n | BOX.n | Box.shared | slotted.n | numbers[SLOT]
        | table['a'] | table[KEY] | tally[KEY] | space.n | model.scale | recent[-1]""",
    "ARRAY": """array | BOX.array | array | (ARRAY * NUMBER) | ARRAY[::-1]
        | np.maximum(ARRAY, NUMBER)""",
    "LIST": "log | BOX.items | log | numbers",
    "TENSOR": """x | TENSOR_PLACE | TENSOR_PLACE | TENSOR_PLACE | (TENSOR * NUMBER % 5)
        | (TENSOR + TENSOR) | (TENSOR - ARRAY) | fs.asarray(ARRAY) | TENSOR[::-1]
        | TENSOR.detach() | TENSOR[picks] | TENSOR[fs.asarray(picks)]
        | fs.where(TENSOR > NUMBER, TENSOR, NUMBER) | fs.random.randint(0, 4, (3,)).double()
        | fs.tensor([NUMBER, NUMBER, 1], fs.float64) | activation(TENSOR)
        | fs.vmap(lambda v: v + NUMBER_PLACE)(TENSOR) | TENSOR.clone()
        | long[k + 2 : k + 5] | long[WHOLE % 5 - 2] + x
        | fs.grad(lambda v: (v * v * NUMBER_PLACE).sum())(TENSOR)
        | TENSOR[:WHOLE % 3 + 1].sum() + x | model.weight.data.round()""",
    "TENSOR_PLACE": "total | local | BOX.t | tensors[SLOT] | named['w'] | slotted.t | model.mean",
    "TEST": """flag | NUMBER > NUMBER | NUMBER % 2 == 0 | KEY in table | BOX is BOX | not LIST
        | hasattr(BOX, 'spare') | KEY in tags | model.training | TENSOR_PLACE is TENSOR_PLACE
        | isinstance(NUMBER, int) | (TEST and TEST) | BOX.items is log""",
    "VALUE": """NUMBER | TENSOR | TENSOR | (VALUE, VALUE) | [VALUE] | {'v': VALUE} | BOX | LIST
        | ARRAY | types.SimpleNamespace(v=VALUE) | format(NUMBER, '.1f') | f'{count}-{k}' | TEST
        | list(table) | [v + 1 for v in numbers]""",
    "STATEMENT": """NUMBER_PLACE = NUMBER | NUMBER_PLACE += SMALL | NUMBER_PLACE += SMALL
        | TENSOR_PLACE = TENSOR | TENSOR_PLACE = TENSOR | TENSOR_PLACE += TENSOR % 3
        | TENSOR_PLACE[SLOT] = NUMBER | TENSOR_PLACE.copy_(TENSOR) | TENSOR_PLACE.data = TENSOR
        | log.append(VALUE) | BOX.items.append(VALUE) | recent.append(NUMBER) | tags.add(KEY)
        | tags.discard(KEY) | table.pop(KEY, None) | table.setdefault(KEY, NUMBER) | log.clear()
        | table.update(a=NUMBER) | numbers.reverse() | numbers.append(numbers.pop(0))
        | flag = TEST | tensors.reverse() | BOX.spare = NUMBER | box.peer = BOX
        | box, other = other, box | other = Box(NUMBER, TENSOR) | BOX.items = log
        | BOX.items = [] | array = ARRAY % 5 | activation = ACTIVATION | train(TENSOR)
        | train(TENSOR) | model.train(bool(TEST)) | pair = (NUMBER, NUMBER)
        | optimizer.param_groups[0]['lr'] = abs(NUMBER) % 3 / 64 | RARE_STATEMENT""",
    "RARE_STATEMENT": """long[WHOLE % 9] = NUMBER | long[k : k + 3] += TENSOR % 3
        | array[SLOT] = NUMBER | picks[SLOT] = WHOLE % 4 | array += 1
        | BOX.array = array[::-1] | model, optimizer = new_model()
        | numbers = [NUMBER, NUMBER, 1] | del BOX.spare | assert TEST
        | fs.manual_seed(WHOLE % 3) | Box.shifted = lambda self, v: v - self.n
        | total = fs.asarray(array, copy=False) | model.weight.data = model.weight.data / 2""",
    "ACTIVATION": "fs.abs | operator.neg | fs.relu | (lambda v: v + rate) | box.plus",
}
CHOICES = {name: [x.strip() for x in text.split("|")] for name, text in GRAMMAR.items()}
VARIABLES = """global rate, array, flag, numbers, model, optimizer, activation, pair
nonlocal count, total, box, other"""
PROGRAM = """
def program(jit):
    count, total, box, other = 0, tensor(1), Box(1, tensor(2)), Box(2, tensor(3))
    box.peer = other

    @jit
    def function(x, k, given):
{variables}
        local = x * 2
{body}

    def between(x, k, given, turn):
{variables}
        local = x
{changes}

    results = []
    for turn, k in enumerate({arguments}):
        for call in (between, function):
            try:
                results.append(call(x := tensor(k), k, other, *[turn] * (call is between)))
            except ERRORS as problem:
                results.append(type(problem))
            results.append(x)
    return function, [results, count, total, box, other]
"""
WORLD = """
ERRORS = IndexError, KeyError, ZeroDivisionError, AttributeError, AssertionError, RuntimeError

def tensor(n):
    return fs.asarray(np.arange(3.0) + n)

class Box:
    shared = 1

    def __init__(self, n, t):
        self.n, self.t, self.items, self.array, self.peer = n, t, [], np.ones(3), self

    twice = property(lambda self: 2 * self.n)

    def shifted(self, v):
        return v + self.shared

    def plus(self, v):
        return v + self.n

class Slotted:
    __slots__ = "n", "t"

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.scale = nn.Parameter(np.arange(3.0) + 0.125), 1
        self.register_buffer("mean", tensor(0))

    def forward(self, v):
        return fs.tanh(self.weight * v) * (self.scale if self.training else 2)

def new_model():
    return (model := Model()), fs.optim.SGD(model.parameters(), lr=1 / 64, momentum=0.5)

def train(v):
    optimizer.zero_grad()
    model(v).sum().backward()
    optimizer.step()

def helper(v, by=1):
    tally["calls"] += by
    return v % 3

rate, flag, pair, activation, slotted = 0.5, True, (1, 2.0), fs.abs, Slotted()
slotted.n, slotted.t, space = 1, tensor(4), types.SimpleNamespace(n=2)
numbers, table, tags, log = [1, 2.0, 3], {"a": 1, "b": 2}, {"a"}, []
tally, recent = collections.defaultdict(int), collections.deque([1], 3)
array, picks, long = np.arange(3.0), np.array([2, 0, 1]), fs.asarray(np.arange(9.0))
tensors, named = [tensor(5), tensor(6)], {"w": tensor(7)}
(model, optimizer), counter, host = new_model(), iter(range(10**6)), np.random.default_rng(0)
"""
LEFT_BEHIND = """[rate, flag, pair, slotted.n, slotted.t, space, numbers, table, log, tally, recent,
sorted(tags, key=str), array, picks, tensors, named, model.state_dict(), model.scale, Box.shared,
model.training, optimizer.state_dict(), next(counter), host.random(), random.random(),
long, np.random.rand(), fs.random.rand()]"""


def expanded(rng, text, depth):
    def choose(word):
        choices = CHOICES.get(word[0])
        if choices is None:
            return word[0]
        return expanded(rng, rng.choice(choices if depth > 0 else choices[:2]), depth - 1)

    return re.sub(r"\b[A-Z_]{3,}\b", choose, text)


def statements(rng, count, indent, depth=2):
    """Simple ones, and branches, loops and handlers of more."""
    lines = []
    for _ in range(count):
        heads = rng.choice(
            [[]] * 12
            + [["if TEST:"], ["if TEST:", "else:"], ["for _ in range(2):"], ["with fs.no_grad():"]]
            + [["try:", "except ERRORS:"], ["try:", "finally:"]]
        )
        for head in heads if depth else []:
            lines.append(" " * indent + expanded(rng, head, 2))
            lines += statements(rng, rng.randint(1, 2), indent + 4, depth - 1)
        if not (heads and depth):
            lines.append(" " * indent + expanded(rng, "STATEMENT", rng.randint(2, 4)))
    return lines


def source(seed):
    rng, turns = random.Random(seed), 6
    body = [*statements(rng, rng.randint(1, 5), 8), " " * 8 + expanded(rng, "return VALUE", 3)]
    changes = []
    for turn in range(1, turns):
        changes += [f"        if turn == {turn}:", *statements(rng, rng.randint(1, 2), 12, 0)]
    return WORLD + PROGRAM.format(
        variables="\n".join(" " * 8 + line for line in VARIABLES.splitlines()),
        body="\n".join(body),
        changes="\n".join(changes),
        arguments=[rng.randrange(4) for _ in range(turns)],
    )


def flattened(x, layout, numbers, met):
    """Numbers go in one list, and in the other the types, the keys and which objects are one."""
    layout.append(type(x).__name__)
    if isinstance(x, str | type | None | bool | np.bool_):
        return layout.append(x)
    if isinstance(x, int | float | np.number):
        return numbers.append(x)
    if not isinstance(x, tuple):
        if id(x) in met:
            return layout.append(met[id(x)][0])
        met[id(x)] = len(met), x
    if isinstance(x, fs.Tensor | np.ndarray):
        layout.append((x.shape, x.dtype))
        return numbers.extend(np.ravel(x.tolist()))
    parts = x if isinstance(x, list | tuple | collections.deque) else None
    for part in (x if isinstance(x, dict) else vars(x)).items() if parts is None else parts:
        flattened(part, layout, numbers, met)
    layout.append("end")


def outcome(text, jit):
    """The function, and all that the program saw. No result is read before the program ends."""
    fs.manual_seed(0), random.seed(0), np.random.seed(0)
    modules = collections, math, operator, random, types
    names = {"fs": fs, "nn": nn, "np": np} | {module.__name__: module for module in modules}
    exec(compile(text, "<program>", "exec"), names)
    function, seen = names["program"](jit)
    flattened([seen, eval(LEFT_BEHIND, names)], layout := [], numbers := [], {})
    return function, layout, numbers


def check(seed):
    """Gives the jitted function's `replay_info()`."""
    text = source(seed)
    (_, layout, numbers), (function, *found) = outcome(text, lambda f: f), outcome(text, fs.jit)
    assert found[0] == layout
    assert_allclose(found[1], numbers, rtol=1e-9, atol=1e-9)
    return function.replay_info()
