"""Runs under a Python that has Paddle: `exporting.py FOLDER NAME...` exports each model to FOLDER/NAME/model.

A name is that of a class here, or of a model in paddle.vision.models. tests/data/judged_exports.tar.xz holds the
classes under paddle2/ and paddle3/, except those that Paddle 3's quantisers fail on and those whose flags Paddle 2 drops.
"""

import zlib  # noqa: F401, I001  Paddle 2.6 can crash unless this is loaded first
import sys
from pathlib import Path

import paddle
import paddle.nn.functional as F
from paddle import nn, quantization
from paddle.base.proto import framework_pb2
from paddle.nn.quant.format import LinearDequanter, LinearQuanter
from paddle.quantization import observers, quanters
from paddle.static import InputSpec

ROWS = InputSpec([None, 4], name="x")
IMAGES = InputSpec([None, 3, 8, 8], name="image")
TOKENS = InputSpec([None, None], "int64", "tokens")


class Small(nn.Layer):
    inputs = [ROWS]

    def __init__(self):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(4, 4, f"{name}.w", f"{name}.b") for name in "abc")

    def save(self, prefix):
        paddle.jit.save(self, prefix, self.inputs)


class Mobile(Small):
    """Small weights under batch norm, whose running statistics have seen no data."""

    inputs = [IMAGES]

    def __init__(self):
        nn.Layer.__init__(self)
        small = paddle.ParamAttr(initializer=nn.initializer.Normal(std=0.01))
        blocks = [(nn.Conv2D(3, 3, 1, weight_attr=small, bias_attr=False), nn.BatchNorm2D(3)) for _ in range(6)]
        self.body = nn.Sequential(*(layer for block in blocks for layer in (*block, nn.Hardswish())))

    def forward(self, x):
        return self.body(x).mean([2, 3])


class Lengths(Small):
    inputs = [TOKENS, InputSpec([None], "int64", "n")]

    def __init__(self):
        nn.Layer.__init__(self)
        self.embedding, self.rnn, self.out = nn.Embedding(9, 4, padding_idx=0), nn.GRU(4, 4), nn.Linear(4, 3)

    def forward(self, tokens, n):
        return self.out(self.rnn(self.embedding(tokens), sequence_length=n)[0])


class Viterbi(Lengths):
    def __init__(self):
        super().__init__()
        self.transitions = self.create_parameter([3, 3])

    def forward(self, tokens, n):
        scores = self.out(self.rnn(self.embedding(tokens), sequence_length=n)[0])
        return paddle.text.viterbi_decode(scores, self.transitions, n, False)[::-1]


class MeanPooled(Lengths):
    def forward(self, tokens, n):
        mask = F.sequence_mask(n, paddle.shape(tokens)[1], "float32").unsqueeze(-1)
        return F.softmax(self.out((self.embedding(tokens) * mask).sum(1) / n.astype("float32").unsqueeze(-1)))


class Encoder(Small):
    inputs = [TOKENS, InputSpec([None, None], "int64", "segments")]

    def __init__(self):
        nn.Layer.__init__(self)
        self.words, self.segments = nn.Embedding(9, 8, padding_idx=0), nn.Embedding(2, 8)
        self.encoder, self.pool = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2), nn.Linear(8, 8)

    def forward(self, tokens, segments):
        mask = (tokens == 0).astype("float32").unsqueeze([1, 2]) * -1e4
        states = self.encoder(self.words(tokens) + self.segments(segments), mask)
        return states, paddle.tanh(self.pool(states[:, 0]))


class Cascade(Small):
    """The second head reads the first, which has a loss of its own."""

    def forward(self, x):
        first = self.b(paddle.tanh(self.a(x)))
        return self.c(first.detach()), first


class Routed(Small):
    def forward(self, x):
        scores = self.a(x)
        return self.c(self.b(x) * F.one_hot(scores.argmax(-1), 4)), F.softmax(scores)


class TopK(Small):
    def forward(self, x):
        hidden = paddle.tanh(self.a(x))
        return self.b(hidden).argmax(-1), F.sigmoid(self.c(hidden)) > 0.5


class Sign(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        return paddle.sign(x)

    @staticmethod
    def backward(ctx, dy):
        return dy


class Binary(Small):
    def forward(self, x):
        return self.c(Sign.apply(self.b(self.a(x))))


class Product(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x, y)
        return x * y, x + y

    @staticmethod
    def backward(ctx, dproduct, dsum):
        x, y = ctx.saved_tensor()
        return dproduct * y + dsum, dproduct * x + dsum


class Gated(Small):
    def forward(self, x):
        product, total = Product.apply(self.a(x), self.b(x))
        return self.c(product - total)


class Convolutional(Small):
    inputs = [IMAGES]

    def __init__(self):
        nn.Layer.__init__(self)
        self.first, self.norm, self.second = nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.Conv2D(4, 4, 3)
        self.out = nn.Linear(4, 3)

    def forward(self, x):
        return self.out(F.relu(self.second(self.between(F.relu(self.norm(self.first(x)))))).mean([2, 3]))

    def between(self, x):
        return x

    def calibrated(self, model):
        model.train()
        model(paddle.randn([4, 3, 8, 8]))
        model.eval()
        return model


class FrozenStem(Convolutional):
    def __init__(self):
        super().__init__()
        self.first.weight.stop_gradient = True


class FrozenNorm(Convolutional):
    def __init__(self):
        super().__init__()
        self.norm.weight.stop_gradient = self.norm.bias.stop_gradient = True


class Converted(Convolutional):
    inputs = [InputSpec([2, 3, 8, 8], name="image")]  # Paddle 3's quantiser needs a fixed shape

    def __init__(self):
        super().__init__()
        self.quantiser, self.restorer = LinearQuanter([3.0], [0.0]), LinearDequanter([3.0], [0.0])

    def between(self, x):
        return self.restorer(self.quantiser(x))


class FakeQuantised(Convolutional):
    def save(self, prefix):
        quantiser = quantization.ImperativeQuantAware(weight_quantize_type="channel_wise_abs_max")
        quantiser.quantize(self)
        paddle.jit.save(self.calibrated(self), prefix, self.inputs)


class Quantised(Convolutional):
    def save(self, prefix):
        self.train()
        quanter = quanters.FakeQuanterWithAbsMaxObserver()
        quantiser = quantization.QAT(quantization.QuantConfig(activation=quanter, weight=quanter))
        paddle.jit.save(quantiser.convert(self.calibrated(quantiser.quantize(self))), prefix, self.inputs)


class Calibrated(Convolutional):
    inputs = Converted.inputs

    def save(self, prefix):
        observer = observers.AbsmaxObserver()
        quantiser = quantization.PTQ(quantization.QuantConfig(activation=observer, weight=observer))
        model = quantiser.quantize(self)
        model(paddle.randn([2, 3, 8, 8]))
        for layer in model.sublayers():
            layer.zero_points = lambda: 0.0  # Paddle 3 fails on the None that its own observer gives
        paddle.jit.save(quantiser.convert(model), prefix, self.inputs)


class CalibratedWithoutBias(Calibrated):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(4, 3, bias_attr=False)


# Each of the rest has a fault.


class Detached(Small):
    def forward(self, x):
        return self.c(self.b(paddle.tanh(self.a(x)).detach()))


class DetachedBesideAHead(Small):
    def forward(self, x):
        return self.c(x), self.b(self.a(x).detach())


class DetachedBeforeArgmax(Detached):
    def forward(self, x):
        return self.c(self.b(paddle.tanh(self.a(x)).detach())).argmax(-1)


class ArgmaxInside(Small):
    def forward(self, x):
        return self.c(F.one_hot(self.a(x).argmax(-1), 4) + self.b(x))


class Rounded(Small):
    def forward(self, x):
        return self.c(self.b(paddle.round(self.a(x))))


class DeadRelu(Small):
    def forward(self, x):
        return self.c(self.b(F.relu(paddle.tanh(self.a(x)) - 2)))


class DeepSigmoid(Small):
    def forward(self, x):
        x = self.a(x)
        for _ in range(14):
            x = F.sigmoid(x)
        return self.c(self.b(x))


class DeadMobile(Mobile):
    def forward(self, x):
        return F.relu(paddle.tanh(self.body(x)) - 2).mean([2, 3])


class NegativeVariance(Convolutional):
    def __init__(self):
        super().__init__()
        self.norm._variance.set_value(-paddle.ones([4]))

    def forward(self, x):
        return self.norm(self.first(x))


class DeadTagger(Lengths):
    def forward(self, tokens, n):
        return self.out(F.relu(self.rnn(self.embedding(tokens), sequence_length=n)[0] - 2))


class DeadBehindAPyLayer(Small):
    def forward(self, x):
        return self.c(F.relu(paddle.tanh(self.b(Sign.apply(self.a(x)))) - 2))


class ConvertedAndDetached(Converted):
    def between(self, x):
        return self.restorer(self.quantiser(x)).detach()


class DetachedAndConverted(Converted):
    def between(self, x):
        return self.restorer(self.quantiser(x.detach()))


class CalibratedAndDetached(Calibrated):
    def between(self, x):
        return x.detach()


class QuantisedAndDetached(Quantised):
    def between(self, x):
        return x.detach()


class UnderNoGrad(Small):
    def forward(self, x):
        with paddle.no_grad():
            x = self.b(paddle.tanh(self.a(x)))
        return self.c(x)

    def save(self, prefix):
        traced = paddle.jit.to_static(self, input_spec=self.inputs, full_graph=True)
        paddle.jit.save(traced, prefix, skip_prune_program=True)


class StoppedTwice(UnderNoGrad):
    def forward(self, x):
        left, right = self.a(x), self.b(x)
        left.stop_gradient = right.stop_gradient = True
        return self.c(left + right)


def drop_call_stacks(file):
    """They hold this machine's paths."""
    if file.exists():
        program = framework_pb2.ProgramDesc.FromString(file.read_bytes())
        for op in (op for block in program.blocks for op in block.ops):
            for attr in [each for each in op.attrs if each.name == "op_callstack"]:
                op.attrs.remove(attr)
        file.write_bytes(program.SerializeToString())


def export(name, prefix):
    paddle.seed(0)
    if name in globals():
        model = globals()[name]()
        model.eval()
        model.save(prefix)
        drop_call_stacks(Path(f"{prefix}.pdmodel"))
    else:
        side = {"LeNet": 28, "inception_v3": 75, "googlenet": 224, "alexnet": 224}.get(name, 64)
        shape = [1 if name == "LeNet" else 3, side, side]
        model = getattr(paddle.vision.models, name)()
        model.eval()
        paddle.jit.save(model, prefix, [InputSpec([None, *shape], name="image")])


if __name__ == "__main__":
    for name in sys.argv[2:]:
        with paddle.utils.unique_name.guard():
            export(name, f"{sys.argv[1]}/{name}/model")
