"""Running a training program on one thread."""

import numpy as np

from tolka.backends.cpu_training import layout
from tolka.backends.cpu_training.kernels.attention import attend
from tolka.backends.cpu_training.kernels.loss import output_loss
from tolka.backends.cpu_training.kernels.products import pack_weight, product, save_input, weight_gradient
from tolka.backends.cpu_training.kernels.rows import embed, embed_back, mask_gradient, norm, norm_back
from tolka.jit import entry_point


@entry_point
def run_program(program: np.ndarray, frames: np.ndarray) -> None:
    frame = frames[0]
    for index in range(len(program)):
        op = program[index]
        if op.operation == layout.PRODUCT:
            product(op, frame)
        elif op.operation == layout.SAVE:
            save_input(op, frame)
        elif op.operation == layout.WEIGHT_GRADIENT:
            weight_gradient(op, frame)
        elif op.operation == layout.MASK:
            mask_gradient(op, frame)
        elif op.operation == layout.NORM:
            norm(op, frame)
        elif op.operation == layout.NORM_BACK:
            norm_back(op, frame)
        elif op.operation == layout.EMBED:
            embed(op, frame)
        elif op.operation == layout.EMBED_BACK:
            embed_back(op, frame)
        elif op.operation == layout.PACK:
            pack_weight(op, frame)
        elif op.operation == layout.LOSS:
            output_loss(op, frame)
        else:
            attend(op, frame)
