"""Choose the kind of matrix for a stored tensor."""

from collections.abc import Sequence
from itertools import groupby

import torch

from sparse_backend.gguf.affine import AFFINE_TYPES
from sparse_backend.gguf.blocks import CODEBOOK_TYPES, FLOAT_TYPES, Blocks
from sparse_backend.kernels.packed.layout import unpack_reference
from sparse_backend.matrices.matrix import FloatMatrix, Matrix, StackedMatrix
from sparse_backend.matrices.repack import repack_reference


def build_matrix(parts: Sequence[Blocks], dtype: torch.dtype) -> Matrix:
    """`parts`, stacked by rows. Neighbours of one type share one matrix product."""
    matrices = [
        _of_one_type(Blocks(quant, torch.cat([part.data for part in run], -2)), dtype)
        for quant, run in groupby(parts, key=lambda part: part.type)
    ]
    return matrices[0] if len(matrices) == 1 else StackedMatrix(matrices)


def _of_one_type(blocks: Blocks, dtype: torch.dtype) -> Matrix:
    if blocks.type in AFFINE_TYPES and not blocks.data.is_cuda:
        # The long way round, so that tests on a CPU go through the repacking that a GPU gets.
        values = unpack_reference(repack_reference(blocks, dtype))
        return FloatMatrix(values.reshape(blocks.shape))
    if blocks.type in FLOAT_TYPES or not blocks.data.is_cuda:
        return FloatMatrix(blocks.dequantize(dtype))
    # These two import CUDA libraries.
    if blocks.type in CODEBOOK_TYPES:
        from sparse_backend.matrices.codebook_matrix import CodebookMatrix

        return CodebookMatrix(blocks)
    from sparse_backend.matrices.affine_matrix import AffineMatrix

    return AffineMatrix(blocks)
