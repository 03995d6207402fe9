"""What a CPU kernel is written in. Running it once, on these values, writes its LLVM code.

As in Triton, Python's own loops and lists unroll, and only `Program.loop` is left at run time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from math import ceil, factorial, log, prod
from operator import mul

from llvmlite import ir

BYTE, INT32, INT64 = map(ir.IntType, (8, 32, 64))
POINTER = ir.PointerType()
# With 64 bytes each, this is half of the smallest stack that a thread gets.
MOST_LOCAL_VECTORS = 4096
LEAST_EXPONENT = -87  # whose exponential float32 still holds
SHORT_LOG_2 = 355 / 512  # whose multiples float32 holds exactly


@dataclass(frozen=True)
class Index:
    """A constant plus multiples of loop counters. Its `most` lets every access be checked."""

    terms: tuple[tuple[ir.Value, int], ...]
    constant: int
    most: int

    def __add__(self, other: "Place") -> "Index":
        other = _index(other)
        return Index(
            self.terms + other.terms, self.constant + other.constant, self.most + other.most
        )

    def __mul__(self, factor: int) -> "Index":
        terms = tuple((counter, multiple * factor) for counter, multiple in self.terms)
        return Index(terms, self.constant * factor, self.most * factor)

    __radd__, __rmul__ = __add__, __mul__


Place = Index | int
Tile = list[Place]
"""Neighbouring places."""


def _index(place: Place) -> Index:
    return place if isinstance(place, Index) else Index((), place, place)


@dataclass(frozen=True)
class Vector:
    """A number in each lane. A comparison gives a mask: a truth value in each lane."""

    builder: ir.IRBuilder
    value: ir.Value

    def __add__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fadd(self.value, self._like(other), flags=["contract"]))

    def __sub__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fsub(self.value, self._like(other), flags=["contract"]))

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fmul(self.value, self._like(other), flags=["contract"]))

    def __truediv__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fdiv(self.value, self._like(other)))

    def __abs__(self) -> "Vector":
        return self._intrinsic("fabs")

    def __le__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fcmp_ordered("<=", self.value, self._like(other)))

    def __gt__(self, other: "Vector | float") -> "Vector":
        return self._new(self.builder.fcmp_ordered(">", self.value, self._like(other)))

    def __and__(self, other: "Vector") -> "Vector":
        return self._new(self.builder.and_(self.value, other.value))

    def __or__(self, other: "Vector") -> "Vector":
        return self._new(self.builder.or_(self.value, other.value))

    def __invert__(self) -> "Vector":
        return self._new(self.builder.not_(self.value))

    def sqrt(self) -> "Vector":
        return self._intrinsic("sqrt")

    def exp(self) -> "Vector":
        """In float32, of numbers up to 0."""
        power, rest = self._exponential()
        return power * rest + power

    def expm1(self) -> "Vector":
        power, rest = self._exponential()
        return power * rest + (power - 1)

    def full(self, number: float) -> "Vector":
        return self._new(self._like(number))

    def is_nan(self) -> "Vector":
        return self._new(self.builder.fcmp_unordered("uno", self.value, self.value))

    def passes_relu(self) -> "Vector":
        """As in torch, NaN does: it is how a run is found to have diverged."""
        return ~(self <= 0)

    def where(self, mask: "Vector", other: "Vector | float" = 0) -> "Vector":
        return self._new(self.builder.select(mask.value, self.value, self._like(other)))

    def lerp(self, end: "Vector", weight: "Vector") -> "Vector":
        """From the nearer end, as torch does, so that weights of 0 and 1 select exactly."""
        is_near = weight.full(0.5) > abs(weight)
        return self.where(is_near, end) + weight.where(is_near, weight - 1) * (end - self)

    def shuffled(self, other: "Vector", lanes: Sequence[int]) -> "Vector":
        """The lanes of `other` are numbered after its own."""
        chosen = ir.VectorType(INT32, len(lanes))([*lanes])
        return self._new(self.builder.shuffle_vector(self.value, other.value, chosen))

    def total(self) -> "Vector":
        """The sum, as a vector of one lane."""
        if not (half := self.value.type.count // 2):
            return self
        low, high = (self.shuffled(self, range(start, start + half)) for start in (0, half))
        return (low + high).total()

    def _exponential(self) -> tuple["Vector", "Vector"]:
        """It is `power * (1 + rest)`: a power of two, and a series in what that leaves."""
        builder, whole_numbers = self.builder, ir.VectorType(INT32, self.value.type.count)
        is_tiny = self <= LEAST_EXPONENT
        x = self.full(LEAST_EXPONENT).where(is_tiny, self)
        # Adding 2²³ rounds to a whole number, and leaves it in the lowest bits.
        biased = x * (1 / log(2)) + (2**23 + 127)
        whole = biased - (2**23 + 127)
        left, series = x - whole * SHORT_LOG_2 - whole * (log(2) - SHORT_LOG_2), x.full(0)
        for order in range(7, 0, -1):
            series = series * left + 1 / factorial(order)
        power = builder.shl(builder.bitcast(biased.value, whole_numbers), whole_numbers(23))
        return self._new(builder.bitcast(power, self.value.type)).where(~is_tiny), series * left

    def _new(self, value: ir.Value) -> "Vector":
        return Vector(self.builder, value)

    def _intrinsic(self, name: str) -> "Vector":
        kind = self.value.type
        function = self.builder.module.declare_intrinsic(
            f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}",
            fnty=ir.FunctionType(kind, [kind]),
        )
        return self._new(self.builder.call(function, [self.value]))

    def _like(self, other: "Vector | float") -> ir.Value:
        return other.value if isinstance(other, Vector) else self.value.type(float(other))


class Program:
    def __init__(self, builder: ir.IRBuilder, number: ir.Type, lanes: int, registers: int) -> None:
        self.builder, self.number, self.lanes, self.registers = builder, number, lanes, registers
        self.zero = Vector(builder, ir.VectorType(number, lanes)(None))
        self._counters: list[ir.Value] = []
        self._addresses: dict[tuple[ir.Value, ir.Value, int], ir.Value] = {}

    def index(self, counter: ir.Value, most: int) -> Index:
        self._counters.append(counter)
        return Index(((counter, 1),), 0, most)

    def divmod(self, place: Place, divisor: int) -> tuple[Place, Place]:
        if isinstance(place, int):
            return divmod(place, divisor)
        builder, number = self.builder, INT64(place.constant)
        for counter, multiple in place.terms:
            number = builder.add(number, builder.mul(counter, INT64(multiple)))
        return (
            self.index(builder.udiv(number, INT64(divisor)), place.most // divisor),
            self.index(builder.urem(number, INT64(divisor)), divisor - 1),
        )

    def spread(self, number: ir.Value) -> Vector:
        """One number in every lane."""
        first = Vector(self.builder, self.builder.insert_element(self.zero.value, number, INT32(0)))
        return first.shuffled(first, [0] * self.lanes)

    def load(self, pointer: ir.Value, count: int) -> Vector:
        """So many numbers. The last of them fills the other lanes."""
        kind = ir.VectorType(self.number, count)
        loaded = Vector(self.builder, self.builder.load(pointer, typ=kind, align=1))
        if count == self.lanes:
            return loaded
        return loaded.shuffled(loaded, [min(lane, count - 1) for lane in range(self.lanes)])

    def store(self, vector: Vector, pointer: ir.Value, count: int) -> None:
        value = (vector if count == self.lanes else vector.shuffled(vector, range(count))).value
        if value.type.element != self.number:  # a mask
            value = self.builder.zext(value, ir.VectorType(BYTE, count))
        self.builder.store(value, pointer, align=1)

    def span(self, start: Place) -> Tile:
        return [start + lane for lane in range(self.lanes)]

    def address(self, pointer: ir.Value, element: ir.Type, offset: Index) -> ir.Value:
        """Each term is added once, in its own loop. LLVM would add them all in the innermost."""
        builder = self.builder
        for counter, multiple in sorted(offset.terms, key=lambda t: self._counters.index(t[0])):
            if (key := (pointer, counter, multiple)) not in self._addresses:
                with builder.goto_block(counter.parent):
                    step = builder.mul(counter, INT64(multiple))
                    self._addresses[key] = builder.gep(pointer, [step], source_etype=element)
            pointer = self._addresses[key]
        return builder.gep(pointer, [INT64(offset.constant)], source_etype=element)

    def loop(self, count: int) -> Iterator[Index]:
        """`range` at run time. The body is traced once, and must not be left early."""
        if not count:
            return
        builder, before = self.builder, self.builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        counter = builder.phi(INT64)
        yield self.index(counter, count - 1)
        following = builder.add(counter, INT64(1))
        counter.add_incoming(INT64(0), before)
        counter.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, INT64(count)), body, after)
        builder.position_at_end(after)

    def steps(self, start: ir.Value, stop: ir.Value, step: int) -> Iterator[ir.Value]:
        """As `loop`, between bounds that only the running kernel knows. It indexes no array."""
        builder, before = self.builder, self.builder.block
        test, body, after = (builder.append_basic_block() for _ in range(3))
        builder.branch(test)
        builder.position_at_end(test)
        counter = builder.phi(INT64)
        counter.add_incoming(start, before)
        builder.cbranch(builder.icmp_signed("<", counter, stop), body, after)
        builder.position_at_end(body)
        yield counter
        counter.add_incoming(builder.add(counter, INT64(step)), builder.block)
        builder.branch(test)
        builder.position_at_end(after)

    def loops(self, *counts: int) -> Iterator[tuple[Index, ...]]:
        """Nested, with the last one innermost."""
        if not counts:
            yield ()
            return
        for outer in self.loop(counts[0]):
            for inner in self.loops(*counts[1:]):
                yield outer, *inner

    def tiles(self, count: int, size: int) -> Iterator[Tile]:
        for number in self.loop(count // size):
            yield [number * size + place for place in range(size)]
        if count % size:
            yield [*range(count - count % size, count)]

    def even_tiles(self, count: int, most: int) -> Iterator[Tile]:
        """A short last tile would have too few sums to keep the multipliers busy."""
        return self.tiles(count, ceil(count / ceil(count / most)))

    def local(self, *shape: int) -> "Array":
        """Vectors on the stack. Where only constants index them, they become registers."""
        assert prod(shape) <= MOST_LOCAL_VECTORS
        with self.builder.goto_entry_block():
            pointer = self.builder.alloca(ir.ArrayType(self.zero.value.type, prod(shape)))
        pointer.type = POINTER  # llvmlite would hold it to the array's own type
        strides = [*accumulate([self.lanes, *shape[:0:-1]], mul, initial=1)][::-1]
        return Array(self, pointer, self.number, (*shape, self.lanes), strides)

    def zeros(self, *shape: int) -> "Array":
        array = self.local(*shape)
        for place in product(*map(range, shape)):
            array[place] = self.zero
        return array

    def clear(self, array: "Array") -> None:
        for places in self.loops(*array.shape[:-1]):
            for tile in self.tiles(array.shape[-1], self.lanes):
                array[*places, tile] = self.zero


Places = Place | tuple[Place | Tile, ...]


@dataclass(frozen=True)
class Array:
    """Its last index says what is in the lanes: all of that dimension if it is left out, a tile's
    numbers, or one number in every lane. An array of bytes holds masks.
    """

    program: Program
    pointer: ir.Value
    element: ir.Type
    shape: Sequence[int]
    strides: Sequence[int]

    def __getitem__(self, places: Places) -> Vector:
        builder, (pointer, count) = self.program.builder, self._locate(places)
        if self.element != BYTE:
            return self.program.load(pointer, count)
        kind = ir.VectorType(BYTE, count)
        loaded = builder.load(pointer, typ=kind, align=1)
        return Vector(builder, builder.icmp_signed("!=", loaded, kind(None)))

    def __setitem__(self, places: Places, vector: Vector) -> None:
        self.program.store(vector, *self._locate(places))

    def bit(self, *places: Place) -> Index:
        """One lane of a stored mask, as 0 or 1, to choose an address with."""
        builder, (pointer, _) = self.program.builder, self._locate(places)
        return self.program.index(builder.zext(builder.load(pointer, typ=BYTE), INT64), 1)

    def _locate(self, places: Places) -> tuple[ir.Value, int]:
        """The address, and how many elements from there are meant."""
        places = places if isinstance(places, tuple) else (places,)
        if len(places) < len(self.shape):
            places = (*places, self.program.span(0))
        tiles = [each if isinstance(each, list) else [each] for each in places]
        assert len(tiles[-1]) == 1 or self.strides[-1] == 1
        offset = _index(0)
        for tile, size, stride in zip(tiles, self.shape, self.strides, strict=True):
            assert _index(tile[0]).constant >= 0
            assert _index(tile[-1]).most < size
            offset += tile[0] * stride
        return self.program.address(self.pointer, self.element, offset), len(tiles[-1])
