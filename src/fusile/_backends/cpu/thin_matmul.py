"""Writes products of a few rows with a large matrix, which is read once, in the order it is stored.

Packing it would cost as much as the arithmetic. Each block prefetches what a later one reads, so
that memory and arithmetic overlap.
"""

from collections.abc import Iterator, Sequence

from fusile._backends.cpu import access
from fusile._backends.cpu.assembler import Value
from fusile._backends.cpu.matmul import LINE_BYTES, Emitter, Matrix, even_blocks, values_of
from fusile._backends.cpu.target import Target
from fusile._compiler.ir import Matmul, Reading

_DEPTH = 32  # rows of the matrix that are read side by side,
_VECTOR_DEPTH = 8  # or this many for a single row, which is bound by memory alone
_RESULT_BYTES = 1 << 16  # of the part of the result that is being added to
_AHEAD_BYTES = 256
_MOST_TERMS = 4096  # in one dot product, so that the left operand stays in cache


def thin_matmul_source(product: Matmul, target: Target) -> str:
    """The function `kernel(arguments, workspace)`, whose arguments `ir.Matmul` describes."""
    emitter = _ByRows if product.reading is Reading.ROWS else _ByColumns
    return emitter(product, target).code.text()


class _Thin(Emitter):
    def _row_blocks(self, rows: Value, heights: Sequence[int]) -> Iterator[list[Value]]:
        """The rows of a block, inside the branch for each height. Spare ones repeat the last."""
        code = self.code
        with code.loop(0, rows, heights[-1]) as row:
            count = self.least(rows - row, heights[-1])
            for shorter, height in zip((0, *heights), heights):
                with code.when((count > shorter) & (count <= height)):
                    yield [
                        row + r if r <= shorter else self.least(row + r, rows - 1)
                        for r in range(height)
                    ]


class _ByRows(_Thin):
    """Adds multiples of a few rows of the matrix at a time to the result, which stays in cache."""

    def product(self, matrices: Sequence[Matrix], sizes: Sequence[Value], resume: Value) -> None:
        code, (a, b, c), (rows, columns, terms) = self.code, matrices, sizes
        depth = code.select(rows.equals(1), rows.like(_VECTOR_DEPTH), _DEPTH)
        panels = rows.like(_RESULT_BYTES // self.size // self.width) // rows + 1
        breadth = even_blocks(columns, panels * self.width, self.width)
        with code.loop(0, columns, breadth) as first, code.loop(0, terms, depth) as term:
            stop, k = self.least(first + breadth, columns), self.least(terms - term, depth)
            whole, unrolls = stop & -self.width, rows.equals(1) & k.equals(_VECTOR_DEPTH)

            def blocks(j: Value, heights: Sequence[int], count: access.Count) -> None:
                for places in self._row_blocks(rows, heights):
                    totals = self._block([a.at(r, term) for r in places], b.at(term, j), k, count)
                    self.finish(totals, [c.at(r, j).address for r in places], count, resume | term)

            with code.when((first < whole) & unrolls):
                self._one_row(a.at(0, term), b.at(term, 0), c, first, whole, resume | term)
            with code.when((first < whole) & ~unrolls), code.loop(first, whole, self.width) as j:
                blocks(j, (2, 4, 6), None)
            with code.when(whole < stop), code.loop(whole, stop, self.lanes) as j:
                blocks(j, (4,), self.least(stop - j, self.lanes))

    def _one_row(
        self, a: Matrix, b: Matrix, c: Matrix, start: Value, stop: Value, resume: Value
    ) -> None:
        left = [access.load(a.at(0, k).address, self.dtype) for k in range(_VECTOR_DEPTH)]
        left = [self.code.splat(x, self.lanes) for x in left]
        rows = [b.at(k, 0).address for k in range(_VECTOR_DEPTH)]
        with self.code.loop(start, stop, self.width) as j:
            totals = self.zeros(1, self.vectors)
            for x, row in zip(left, rows):
                self.add_terms([x], self._vectors(row + j * self.right.itemsize, None), totals)
            self.finish(values_of(totals), [c.address + j * self.size], None, resume)

    def _block(
        self, rows: Sequence[Matrix], b: Matrix, terms: Value, count: access.Count
    ) -> list[list[Value]]:
        totals = self.zeros(len(rows), self.vectors if count is None else 1)
        with self.code.loop(0, terms) as k:
            left = (access.load(x.at(0, k).address, self.dtype) for x in rows)
            self.add_terms(left, self._vectors(b.at(k, 0).address, count), totals)
        return values_of(totals)

    def _vectors(self, address: Value, count: access.Count) -> list[Value]:
        """As many as a panel is wide, or one of `count` lanes."""
        if count is not None:
            return [self.load_right(address, self.lanes, count)]
        step = self.lanes * self.right.itemsize
        for offset in range(0, self.vectors * step, LINE_BYTES):
            access.prefetch(address + (offset + _AHEAD_BYTES))
        return [self.load_right(address + v * step, self.lanes) for v in range(self.vectors)]


class _ByColumns(_Thin):
    """Takes dot products with a few columns of the matrix at a time, in vectors of terms."""

    def product(self, matrices: Sequence[Matrix], sizes: Sequence[Value], resume: Value) -> None:
        code, (a, b, c), (rows, columns, terms) = self.code, matrices, sizes
        breadth = 3 if code.target.vector_registers == 16 else 4
        depth = even_blocks(terms, terms.like(_MOST_TERMS), self.lanes)
        with code.loop(0, terms, depth) as term, code.loop(0, columns, breadth) as j:
            k, n = self.least(terms - term, depth), self.least(columns - j, breadth)
            right = [b.at(term, self.least(j + v, columns - 1)).address for v in range(breadth)]
            ahead = code.select(j + 2 * breadth <= columns, b.across * breadth, 0)
            for places in self._row_blocks(rows, (1, 2, 4)):
                left = [a.at(r, term).address for r in places]
                totals = self._block(left, right, k, ahead)
                targets = [c.at(r, j).address for r in places]
                self.finish([[_sums(row)] for row in totals], targets, n, resume | term)

    def _block(
        self, rows: Sequence[Value], columns: Sequence[Value], terms: Value, ahead: Value
    ) -> list[list[Value]]:
        """The columns of the next block are `ahead` bytes further on."""
        code, lanes, totals = self.code, self.lanes, self.zeros(len(rows), len(columns))
        whole = terms & -lanes

        def add(k: Value, count: access.Count) -> None:
            right = [self.load_right(x + k * self.right.itemsize, lanes, count) for x in columns]
            left = (access.load(x + k * self.size, self.dtype, lanes, count) for x in rows)
            self.add_terms(left, right, totals)

        with code.when(whole > 0), code.loop(0, whole, lanes) as k:
            for x in columns:
                access.prefetch(x + ahead + k * self.right.itemsize)
            add(k, None)
        with code.when(whole < terms):
            add(whole, terms - whole)
        return values_of(totals)


def _sums(vectors: Sequence[Value]) -> Value:
    """Four lanes, with the sum of each of up to four vectors."""
    code, (p, q, r, s) = vectors[0].code, [*vectors, vectors[-1]][:4]

    def paired(x: Value, y: Value) -> Value:
        """Sums of neighbouring lanes: in each four lanes, two from `x` and two from `y`."""
        if x.lanes == 2:
            return code.shuffle(x, y, [0, 2]) + code.shuffle(x, y, [1, 3])
        even = [k + n for k in range(0, x.lanes, 4) for n in (0, 2, x.lanes, x.lanes + 2)]
        return code.shuffle(x, y, even) + code.shuffle(x, y, [k + 1 for k in even])

    if p.lanes == 2:
        return code.shuffle(paired(p, q), paired(r, s), range(4))
    x = paired(paired(p, q), paired(r, s))
    while (half := x.lanes // 2) >= 4:
        x = code.shuffle(x, x, range(half)) + code.shuffle(x, x, range(half, x.lanes))
    return x
