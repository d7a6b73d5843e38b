"""What each linear layer is given in float32, for judging how well 8 bits can do its work."""

from collections import defaultdict
from typing import Any

import numpy as np

from tolka.backends.cpu.engine import PRECISIONS
from tolka.backends.cpu.program import Program
from tolka.backends.cpu.recorder import View
from tolka.backends.cpu.whole_pass import KeepingRecorder, WholePass
from tolka.backends.engine import Sentences
from tolka.model.parts import Floats, Linear, Weights
from tolka.model.transformer import Transformer


def layer_inputs(model: Transformer, weights: Weights, sources: Sentences, inputs: Sentences) -> dict[str, Floats]:
    """By the name of the layer's matrix: [tokens, features]."""
    program = Program(model, weights, PRECISIONS["float32"], None)
    whole = WholePass(model, program, _Inputs(program.packer))
    of_source, of_target, last = whole.run(whole.decoder(), sources, inputs)
    uses = defaultdict(list, {model.output.weight.name: [last]})
    for (name, _), x in (of_source | of_target).items():
        uses[name].append(x)
    return {name: np.concatenate(each) for name, each in uses.items()}


class _Inputs(KeepingRecorder[tuple[str, int]]):
    def linear(self, layer: Linear, x: View, *arguments: Any, **options: Any) -> View:
        self.kept[layer.weight.name, len(self)] = x
        return super().linear(layer, x, *arguments, **options)
