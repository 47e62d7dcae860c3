"""Gluon steps that let an e4m3 cache meet a query on float16 tensor cores."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def fit_float16(
    query: gl.tensor, rope: gl.tensor, QUERY: gl.constexpr, ROPE: gl.constexpr
) -> tuple[gl.tensor, gl.tensor, gl.tensor]:
    """A query's two parts [quarter, columns, heads] as float32, and the power of two taken out.

    The largest value of each quarter and head lands near the top of float16's range.
    """
    query, rope = query.to(gl.float32), rope.to(gl.float32)
    largest = gl.max(gl.abs(query), 1)[:, None, :]
    of_rope = gl.convert_layout(gl.max(gl.abs(rope), 1)[:, None, :], QUERY)
    largest = gl.maximum(gl.maximum(largest, of_rope) * 2.0**-14, 1e-30)
    power = (largest.to(gl.int32, bitcast=True) & 0x7F800000).to(gl.float32, bitcast=True)
    shrink = 1.0 / power
    return query * shrink, rope * gl.convert_layout(shrink, ROPE), power


@gluon.jit
def unpack(pairs: gl.tensor, TRANSPOSED: gl.constexpr) -> gl.tensor:
    """Two e4m3 values from each 16 bits, as float16 along a new last axis.

    Both forms compute the same. Each leaves its results paired in registers as its product wants
    them; shifts and casts would take three times the instructions.
    """
    if TRANSPOSED:
        even, odd = gl.inline_asm_elementwise(
            """{ .reg .b32 sorted; .reg .b16 evens, odds;
            prmt.b32 sorted, $2, 0, 0x3120; mov.b32 {evens, odds}, sorted;
            cvt.rn.f16x2.e4m3x2 $0, evens; cvt.rn.f16x2.e4m3x2 $1, odds; }""",
            "=r,=r,r", [pairs], (gl.float16, gl.float16), is_pure=True, pack=2,
        )  # fmt: skip
    else:
        even, odd = gl.inline_asm_elementwise(
            "{ .reg .b32 both; cvt.rn.f16x2.e4m3x2 both, $2; mov.b32 {$0, $1}, both; }",
            "=h,=h,h", [pairs], (gl.float16, gl.float16), is_pure=True, pack=1,
        )  # fmt: skip
    return gl.join(even, odd)
