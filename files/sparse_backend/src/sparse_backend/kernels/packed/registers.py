"""Gluon tensors whose first axis is the program's threads, and whose others are registers."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.constexpr_function
def _rows_in_threads(threads: int, count: int) -> gl.BlockedLayout:
    return gl.BlockedLayout([1, count], [32, 1], [threads // 32, 1], [1, 0])


@gluon.jit
def thread_numbers(WARPS: gl.constexpr) -> gl.tensor:
    return gl.arange(0, 32 * WARPS, gl.BlockedLayout([1], [32], [WARPS], [0]))


@gluon.jit
def owned(values: gl.tensor, MOVES: gl.constexpr = False) -> gl.tensor:
    """As [threads, count]. Unless MOVES, each value must be in its thread already."""
    THREADS: gl.constexpr = values.shape[0]
    COUNT: gl.constexpr = values.numel // THREADS
    values = values.reshape([THREADS, COUNT])
    return gl.convert_layout(values, _rows_in_threads(THREADS, COUNT), not MOVES)


@gluon.jit
def as_column(values: gl.tensor, COUNT: gl.constexpr) -> gl.tensor:
    """A value of each thread, such that it broadcasts against [threads, COUNT]."""
    LAYOUT: gl.constexpr = gl.SliceLayout(1, _rows_in_threads(values.shape[0], COUNT))
    return gl.convert_layout(values, LAYOUT, True)[:, None]


@gluon.jit
def load_run(first: gl.tensor, COUNT: gl.constexpr, EVICTION: gl.constexpr) -> gl.tensor:
    """[threads, COUNT], from each thread's address onwards."""
    LAYOUT: gl.constexpr = gl.SliceLayout(0, _rows_in_threads(first.shape[0], COUNT))
    return gl.load(
        as_column(first, COUNT) + gl.arange(0, COUNT, LAYOUT)[None, :], eviction_policy=EVICTION
    )


@gluon.jit
def load_words(first: gl.tensor, COUNT: gl.constexpr, EVICTION: gl.constexpr) -> gl.tuple:
    """Any number of words, each as [threads, 1], by the widest loads that they align with."""
    WIDTH: gl.constexpr = 4 if COUNT % 4 == 0 else 2 - COUNT % 2
    words: gl.tuple = ()
    for start in gl.static_range(0, COUNT, WIDTH):
        words += unstack(load_run(first + start, WIDTH, EVICTION))
    return words


@gluon.jit
def unstack(values: gl.tensor) -> gl.tuple:
    if values.shape[1] == 1:
        return (values,)
    else:  # noqa: RET505 (Triton compiles on after a return)
        low, high = gl.split(
            values.reshape([values.shape[0], 2, values.shape[1] // 2]).permute([0, 2, 1])
        )
        return unstack(owned(low)) + unstack(owned(high))


@gluon.jit
def stack(values: gl.tuple) -> gl.tensor:
    """A power of two of tensors [threads, count], side by side."""
    if len(values) == 1:
        return values[0]
    else:  # noqa: RET505
        HALF: gl.constexpr = len(values) // 2
        return owned(gl.join(stack(values[:HALF]), stack(values[HALF:])).permute([0, 2, 1]))


@gluon.jit
def twice(values: gl.tensor) -> gl.tensor:
    return owned(gl.join(values, values))


@gluon.jit
def halves(words: gl.tensor) -> gl.tensor:
    """Each word as two bfloat16. With shifts and casts, they would leave their register."""
    low, high = gl.inline_asm_elementwise(
        "mov.b32 {$0, $1}, $2;", "=h,=h,r", [words], (gl.bfloat16, gl.bfloat16),
        is_pure=True, pack=1,
    )  # fmt: skip
    return owned(gl.join(low, high))


@gluon.jit
def multiply_add(left: gl.tensor, right: gl.tensor, addend: gl.tensor) -> gl.tensor:
    """In bfloat16, two values an instruction."""
    return gl.inline_asm_elementwise(
        "fma.rn.bf16x2 $0, $1, $2, $3;", "=r,r,r,r", [left, right, addend], gl.bfloat16,
        is_pure=True, pack=2,
    )  # fmt: skip


@gluon.jit
def signs_of_bytes(words: gl.tensor) -> gl.tensor:
    """Each byte filled with its top bit."""
    return gl.inline_asm_elementwise(
        "prmt.b32 $0, $1, 0, 0xBA98;", "=r,r", [words], gl.int32, is_pure=True, pack=1
    )
